/* The files of a build's COPY step. SDKs send them without a key, so the link is signed:
 * /build-files/TENANT/HASH/EXPIRY/SIGNATURE */
#include <inttypes.h>

#include "common/clock.h"
#include "e2b-compat/templates.h"

#define LINK_LIFETIME SECONDS(3600)
#define SILENCE_MAX SECONDS(120)

struct receiver {
    struct http_exchange *exchange;
    struct upload *upload;
    struct buf part;
    struct timer *silence;
    bool writing, whole;
};

static char *signed_path(const struct engine *engine, const char *tenant, const char *hash, int64_t expiry)
{
    cleanup_free char *path = xasprintf(E2B_UPLOAD_PREFIX "%s/%s/%" PRId64, tenant, hash, expiry);
    return xasprintf("%s/%s", path, engine_sign(engine, path, (char[DIGEST_SIZE]){0}));
}

char *upload_link(const struct request *request, const char *hash)
{
    const struct e2b *e2b = request->e2b;
    cleanup_free char *path = signed_path(e2b->engine, request->tenant, hash, clock_wall() + LINK_LIFETIME);
    return xasprintf("%s://%s%s", e2b->scheme, http_header(&request->call->head, "Host") ?: e2b->domain, path);
}

static void on_written(void *data, const struct error *error)
{
    struct receiver *receiver = data;
    receiver->writing = false;
    if (error)
        http_reply_error(receiver->exchange, error->code == ENOSPC ? 507 : 500, "%s", error->message);
    else if (receiver->whole)
        http_reply_empty(receiver->exchange, 200);
    else
        http_wake(receiver->exchange);
}

static void receive(void *data)
{
    struct receiver *receiver = data;
    int r = receiver->writing || receiver->whole ? -EBUSY : http_body_read(receiver->exchange, &receiver->part);
    if (r < 0 || (r == 0 && receiver->part.size == 0))
        return;
    timer_start(receiver->silence, SILENCE_MAX);
    receiver->writing = true;
    receiver->whole = r > 0;
    upload_write(receiver->upload, &receiver->part, receiver->whole, on_written, receiver);
}

static void on_silence(void *data)
{
    const struct receiver *receiver = data;
    if (!receiver->whole)
        http_reply_error(receiver->exchange, 408, "the upload has stalled");
}

static void receiver_free(void *data)
{
    struct receiver *receiver = data;
    upload_free(receiver->upload);
    timer_free(receiver->silence);
    buf_done(&receiver->part);
    free(receiver);
}

bool e2b_serve_upload(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket)
{
    const struct http_head *head = http_request(exchange);
    cleanup_free char *fields = xstrdup(startswith(head->path, E2B_UPLOAD_PREFIX));
    if (!fields || !streq(head->method, "PUT"))
        return false;
    ticket->route = E2B_UPLOAD_PREFIX "{link}";
    char *rest = fields;
    const char *tenant = strsep(&rest, "/"), *hash = strsep(&rest, "/") ?: "";
    int64_t expiry = 0;
    parse_int(strsep(&rest, "/"), 0, INT64_MAX, &expiry);
    cleanup_free char *expected = signed_path(e2b->engine, tenant, hash, expiry);
    if (!secret_equal(head->path, expected) || expiry < clock_wall()) {
        http_reply_error(exchange, 403, "this upload link is not valid, or has expired");
    } else if (http_limit_body(exchange, upload_max_size(e2b->engine), 0)) {
        ticket_vouch(ticket, tenant, "upload link");
        ticket_audit(ticket, AUDIT_USE, E2B_UPLOAD_PREFIX, "build_file", hash);
        struct receiver *receiver = xzalloc(sizeof(*receiver));
        *receiver = (struct receiver){.exchange = exchange,
                                      .upload = upload_new(e2b->engine, tenant, hash),
                                      .silence = timer_new(on_silence, receiver)};
        timer_start(receiver->silence, SILENCE_MAX);
        http_attach(exchange, receive, receiver_free, receiver);
    }
    return true;
}
