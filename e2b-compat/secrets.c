/* The routes of secrets, of their audit trails, and of the keys that verify identity tokens. */
#include <ctype.h>

#include "common/encoding.h"
#include "e2b-compat/page.h"
#include "e2b-compat/secrets_metadata.h"
#include "engine/secret/wipe.h"

#define UPSTREAM_ID_LENGTH 26

/* A call that waits for the secret store. */
struct pending {
    struct request request; /* Only its server and its call. */
    int status;
    struct page page;
};

/* Replies can hold a randomized placeholder, which no cache may keep. */
static struct secrets *begin(const struct request *request)
{
    call_header(request->call, "Cache-Control", "no-store");
    return engine_secrets(request->e2b->engine);
}

static struct pending *pending_new(const struct request *request, int status)
{
    struct pending *pending = xzalloc(sizeof(*pending));
    *pending = (struct pending){.request = {.e2b = request->e2b, .call = request->call}, .status = status};
    return pending;
}

static int read_ref(const struct request *request, struct secret_ref *ret, struct error *err)
{
    *ret = (struct secret_ref){.tenant = request->tenant};
    cleanup_free char *text = url_decode(request->id, strcspn(request->id, "/"), false);
    for (char *c = text; c && *c; c++)
        *c = (char)tolower((unsigned char)*c);
    const char *id = startswith(text, SECRET_ID_PREFIX);
    if (!id)
        return secret_name_parse(text ? text : "", ret->name, err);
    /* One of E2B's own is well-formed, and merely unknown. */
    if (!hex_valid(id, ID_SIZE - 1) && strlen(id) != UPSTREAM_ID_LENGTH)
        return error_say(err, EINVAL, "that is not a secret's id");
    TEXT_COPY(ret->id, id);
    return 0;
}

static json_t *render_secret(const struct secret_record *secret, bool with_placeholder)
{
    cleanup_free char *placeholder = with_placeholder ? secret_placeholder(secret) : NULL;
    return json_pack("{s:s+, s:s, s:I, s:o, s:o, s:o, s:b, s:s*}", "secretID", SECRET_ID_PREFIX, secret->id, "name",
                     secret->name, "currentVersion", (json_int_t)secret->version, "metadata",
                     secret_render_metadata(secret), "createdAt", json_time(secret->created_at), "updatedAt",
                     json_time(secret->changed_at), "randomizedPlaceholder", !isempty(secret->alias), "placeholder",
                     placeholder);
}

static void on_changed(void *data, const struct secret_record *secret, const struct error *error)
{
    cleanup_free struct pending *pending = data;
    if (error)
        e2b_reply_error(pending->request.call, error);
    else
        call_reply(pending->request.call, pending->status,
                   secret ? render_secret(secret, pending->status == 201) : NULL);
}

/* What a create and an update share. */
struct content {
    struct secret_request change;
    struct secret_terms terms;
    json_t *value;
};

static void content_done(struct content *content)
{
    secret_terms_done(&content->terms);
    wipe_json(content->value);
}

#define cleanup_content __attribute__((cleanup(content_done)))

/* Takes the value out of the body, to wipe it, and since a stored fingerprint of it would confirm a guess. */
static int read_content(const struct request *request, struct content *content, struct error *err)
{
    if (json_read_string(request->body, "value", &content->change.value, err) < 0)
        return -EINVAL;
    content->value = json_incref(json_object_get(request->body, "value"));
    json_object_del(request->body, "value");

    json_t *metadata = NULL;
    if (json_read_string_map(request->body, "metadata", &metadata, err) < 0 ||
        secret_terms_read(metadata, &content->terms, err) < 0)
        return -EINVAL;
    content->change.terms = metadata ? &content->terms : NULL;
    return content->change.value ? 0 : error_say(err, EINVAL, "'value' is required");
}

int handle_create_secret(const struct request *request, struct error *err)
{
    struct secrets *secrets = begin(request);
    cleanup_content struct content content = {.change.ref.tenant = request->tenant};
    struct secret_request *create = &content.change;
    const char *name = "";
    char fingerprint[DIGEST_SIZE];
    if (read_content(request, &content, err) < 0 || json_read_string(request->body, "name", &name, err) < 0 ||
        secret_name_parse(name, create->ref.name, err) < 0 ||
        json_read_bool(request->body, "randomizedPlaceholder", &create->randomized, err) < 0 ||
        read_idempotency_key(request, &create->idempotency, fingerprint, err) < 0)
        return -EINVAL;
    secrets_create(secrets, create, on_changed, pending_new(request, 201));
    return 0;
}

int handle_update_secret(const struct request *request, struct error *err)
{
    struct secrets *secrets = begin(request);
    cleanup_content struct content content = {0};
    if (read_content(request, &content, err) < 0 || read_ref(request, &content.change.ref, err) < 0)
        return -EINVAL;
    /* An app that rotates a value and notes that in the metadata does not mean to lift its limits. */
    const struct secret_record *secret = secrets_find(secrets, &content.change.ref);
    struct secret_scope *scope = &content.terms.scope;
    if (secret && !scope->hosts && scope->expires_at == 0 && scope->rate_per_minute == 0 && !content.terms.source) {
        *scope = secret->scope;
        json_incref(scope->hosts);
    }
    secrets_update(secrets, &content.change, on_changed, pending_new(request, 200));
    return 0;
}

int handle_delete_secret(const struct request *request, struct error *err)
{
    struct secrets *secrets = begin(request);
    struct secret_ref ref;
    if (read_ref(request, &ref, err) < 0)
        return -EINVAL;
    secrets_delete(secrets, &ref, on_changed, pending_new(request, 204));
    return 0;
}

int handle_get_secret(const struct request *request, struct error *err)
{
    static const char *const booleans[] = {"false", "true", NULL};
    const struct secrets *secrets = begin(request);
    struct secret_ref ref;
    int with_placeholder = true;
    if (read_ref(request, &ref, err) < 0 ||
        query_read_choice(request, "includePlaceholder", booleans, &with_placeholder, err) < 0)
        return -EINVAL;
    const struct secret_record *secret = secrets_find(secrets, &ref);
    if (!secret)
        return error_say(err, ENOENT, "there is no such secret");
    call_reply(request->call, 200, render_secret(secret, with_placeholder));
    return 0;
}

static json_t *render_listed(const struct e2b *e2b, const void *secret)
{
    return render_secret(secret, true);
}

int handle_list_secrets(const struct request *request, struct error *err)
{
    const struct secrets *secrets = begin(request);
    struct page page = {0};
    if (e2b_page_read(&page, request, err) < 0)
        return -EINVAL;
    for (const struct secret_record *secret = NULL; (secret = secrets_next(secrets, secret));)
        if (streq(secret->tenant, request->tenant))
            e2b_page_offer(&page, (struct page_entry){secret->created_at, secret->id, secret});
    e2b_page_reply(&page, request, render_listed);
    return 0;
}

static json_t *render_event(const struct e2b *e2b, const void *item)
{
    const struct secret_event *event = item;
    json_t *entry = json_pack("{s:o, s:s, s:s+, s:I, s:I}", "timestamp", json_time(event->at), "event", event->kind,
                              "secretID", SECRET_ID_PREFIX, event->secret, "version", (json_int_t)event->version,
                              "count", (json_int_t)event->count);
    if (!isempty(event->sandbox))
        json_object_update_new(entry, json_pack("{s:s, s:o, s:i, s:s*}", "sandboxID", event->sandbox, "host",
                                                json_text(event->host), "port", (int)event->port, "reason",
                                                isempty(event->reason) ? NULL : event->reason));
    return entry;
}

static void on_trail(void *data, const struct secret_event *events, size_t count, const struct error *error)
{
    cleanup_free struct pending *pending = data;
    if (error) {
        e2b_reply_error(pending->request.call, error);
        return;
    }
    for (const struct secret_event *event = events; event < events + count; event++)
        e2b_page_offer(&pending->page, (struct page_entry){event->at, event->id, event});
    e2b_page_reply(&pending->page, &pending->request, render_event);
}

int handle_secret_audit(const struct request *request, struct error *err)
{
    struct secrets *secrets = begin(request);
    cleanup_free struct pending *pending = pending_new(request, 200);
    struct secret_ref ref;
    if (read_ref(request, &ref, err) < 0 || e2b_page_read(&pending->page, request, err) < 0)
        return -EINVAL;
    secrets_read_trail(secrets, &ref, on_trail, TAKE(pending));
    return 0;
}

int handle_key_set(const struct request *request, struct error *err)
{
    call_reply(request->call, 200, json_incref(secrets_key_set(engine_secrets(request->e2b->engine))));
    return 0;
}

/* As much of OpenID Connect's discovery as those who federate with an issuer read. */
int handle_issuer(const struct request *request, struct error *err)
{
    const char *issuer = secrets_issuer(engine_secrets(request->e2b->engine));
    call_reply(request->call, 200,
               json_pack("{s:s, s:s+, s:[s], s:[s], s:[s], s:[sssss]}", "issuer", issuer, "jwks_uri", issuer,
                         KEY_SET_PATH, "response_types_supported", "id_token", "subject_types_supported", "public",
                         "id_token_signing_alg_values_supported", "ES256", "claims_supported", "iss", "sub", "aud",
                         "iat", "exp"));
    return 0;
}
