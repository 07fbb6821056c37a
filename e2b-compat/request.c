#include "e2b-compat/request.h"

#include <inttypes.h>

#include "common/encoding.h"

static const struct failure {
    int code, status;
    const char *name; /* E2B's "error_code". */
} failures[] = {
    {EINVAL, 400, NULL},
    {ERANGE, 400, NULL},
    {EACCES, 401, NULL},
    {EKEYREJECTED, 403, NULL},
    {ENOENT, 404, NULL},
    {EBUSY, 409, NULL},
    {EEXIST, 409, "idempotency_request_mismatch"},
    {EINPROGRESS, 409, "idempotency_in_progress"},
    {ETOOMANYREFS, 409, "secret_limit_reached"},
    {EDQUOT, 429, NULL},
    {ENOMEM, 503, NULL},
    {ENOSPC, 503, NULL},
    {EAGAIN, 503, NULL},
    {ESHUTDOWN, 503, NULL},
    {0, 500, NULL},
};

struct waiting *waiting_new(const struct request *request, int status)
{
    struct waiting *waiting = xzalloc(sizeof(*waiting));
    *waiting = (struct waiting){request->e2b, request->call, status};
    return waiting;
}

int64_t longest_timeout(const struct request *request)
{
    return engine_max_lifetime(request->e2b->engine) / 1000;
}

/* The JavaScript SDK goes by the code in the body, not by the status. */
json_t *render_error(const struct error *err)
{
    const struct failure *failure = failures;
    while (failure->code != 0 && failure->code != err->code)
        failure++;
    return json_pack("{s:i, s:o, s:s*}", "code", failure->status, "message", json_text(err->message), "error_code",
                     failure->name);
}

void e2b_reply_error(struct call *call, const struct error *err)
{
    json_t *body = render_error(err);
    int status = (int)json_integer_value(json_object_get(body, "code"));
    if (status == 500 && log_shows(LEVEL_WARN))
        log_record(LEVEL_WARN, err->message,
                   (struct log_field[]){{"request_id", http_header(&call->head, REQUEST_ID_HEADER), false}, {0}});
    call_reply(call, status, body);
}

int sandbox_not_found(const char *id, struct error *err)
{
    return error_say(err, ENOENT, "sandbox \"%.100s\" doesn't exist or you don't have access to it", id);
}

int read_idempotency_key(const struct request *request, struct idempotency *ret, char fingerprint[static DIGEST_SIZE],
                         struct error *err)
{
    const char *key = http_header(&request->call->head, "Idempotency-Key");
    if (!key)
        return 0;
    if (isempty(key) || strlen(key) > 255 || key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return error_say(err, EINVAL, "Idempotency-Key must be 1 to 255 lowercase letters, digits and hyphens");
    cleanup_free char *canonical = json_dumps(request->body, JSON_COMPACT | JSON_SORT_KEYS);
    *ret = (struct idempotency){key, digest_of(canonical, strlen(canonical), fingerprint)};
    return 0;
}

char *query_join(const struct request *request, const char *name)
{
    cleanup_buf struct buf items = {0};
    for (char *const *pair = request->query; pair && *pair; pair += 2)
        if (streq(pair[0], name) && !isempty(pair[1]))
            buf_printf(&items, "%s%s", items.size > 0 ? "," : "", pair[1]);
    return items.size > 0 ? buf_take_string(&items) : NULL;
}

int query_read_int(const struct request *request, const char *name, int64_t min, int64_t max, int64_t *ret,
                   struct error *err)
{
    const char *text = query_get(request->query, name);
    if (text && parse_int(text, min, max, ret) < 0)
        return error_say(err, EINVAL, "'%s' must be a whole number from %" PRId64 " to %" PRId64, name, min, max);
    return text != NULL;
}

int query_read_choice(const struct request *request, const char *name, const char *const *choices, int *ret,
                      struct error *err)
{
    const char *text = query_get(request->query, name);
    if (!text)
        return 0;
    cleanup_buf struct buf list = {0};
    for (int i = 0; choices[i]; i++) {
        if (streq(text, choices[i])) {
            *ret = i;
            return 1;
        }
        buf_printf(&list, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    return error_say(err, EINVAL, "'%s' must be one of: %s", name, buf_string(&list));
}
