/* Turns a request's placeholders into values, all of them or none.
 *
 * It goes in rounds. Each judges every placeholder afresh and fetches the values that are missing, and only one that
 * finds none missing hands them out. So a secret that is deleted, changed or expires during a fetch is treated as if
 * that had happened before. */
#include "common/clock.h"
#include "egress/placeholder.h"
#include "engine/secret/internal.h"
#include "engine/secret/wipe.h"

#define ROUNDS_MAX 4

struct need {
    struct resolution *resolution;
    char *placeholder;
    struct secret *secret; /* As this round found it. NULL for a token. */

    /* The outcome, and which secret it is of. */
    char *value;
    int failure;
    char id[ID_SIZE];
    int64_t version;
};

struct resolution {
    struct secrets *secrets;
    char tenant[ID_SIZE], sandbox[ID_SIZE], host[HOST_NAME_SIZE];
    uint16_t port;
    secrets_callback *done;
    void *data;
    int rounds;
    size_t fetching, count;
    struct need needs[];
};

static void note(const struct resolution *resolution, const struct secret *secret, const char *kind, const char *reason)
{
    struct secret_event event = trail_event(resolution->secrets->trail, &secret->record, kind);
    TEXT_COPY(event.sandbox, resolution->sandbox);
    TEXT_COPY(event.host, resolution->host);
    TEXT_COPY(event.reason, reason);
    event.port = resolution->port;
    trail_add(resolution->secrets->trail, &event);
}

static int refuse(const struct need *need, int code, const char *reason, struct error *err)
{
    note(need->resolution, need->secret, "refused", reason);
    return error_say(err, code, "the secret '%s' cannot be used: %s", need->secret->record.name, reason);
}

/* An alias is a credential, so no message repeats one. */
static int find(struct need *need, struct error *err)
{
    const struct resolution *resolution = need->resolution;
    need->secret = (struct secret *)secrets_behind(resolution->secrets, resolution->tenant, need->placeholder);
    if (need->secret)
        return 0;
    cleanup_free char *name = placeholder_name(need->placeholder, PLACEHOLDER_SECRET);
    struct secret_ref ref = {.tenant = resolution->tenant};
    if (!name || secret_name_parse(name, ref.name, NULL) < 0)
        return error_say(err, EACCES, "no secret has that placeholder");
    const struct secret *named = secret_find(resolution->secrets, &ref);
    if (named)
        note(resolution, named, "refused", "it was asked for by name, not by its randomized placeholder");
    return error_say(err, EACCES, "no secret answers to the name '%s'", ref.name);
}

static int judge(struct need *need, struct error *err)
{
    const struct resolution *resolution = need->resolution;
    int r = find(need, err);
    if (r < 0)
        return r;
    const struct secret *secret = need->secret;
    const struct secret_record *record = &secret->record;
    if (!scope_has_host(&secret->hosts, resolution->host, resolution->port))
        return refuse(need, EACCES, "it is not for this host", err);
    if (record->scope.expires_at != 0 && clock_wall() >= record->scope.expires_at)
        return refuse(need, EACCES, "it has expired", err);
    if (!allowance_left(&secret->allowance, record->scope.rate_per_minute, clock_monotonic()))
        return refuse(need, EDQUOT, "it is over its rate", err);

    if (!streq(need->id, record->id) || need->version != record->version) {
        wipe_text(TAKE(need->value));
        need->failure = 0;
        TEXT_COPY(need->id, record->id);
        need->version = record->version;
    }
    if (need->failure != 0)
        return refuse(need, need->failure,
                      need->failure == EAGAIN ? "its backend does not answer" : "its backend has no value to give",
                      err);
    if (need->value)
        return 0;
    if (!record->source) {
        need->value = seal_open(&resolution->secrets->key, record);
        return need->value ? 0 : refuse(need, EAGAIN, "the server's key does not decrypt it", err);
    }
    if (secret_source(resolution->secrets, record, &(struct source){0}, NULL) < 0)
        return refuse(need, EACCES, "its source is no longer allowed", err);
    return resolution->rounds < ROUNDS_MAX ? 0 : refuse(need, EAGAIN, "it keeps changing", err);
}

static void resolution_free(struct resolution *resolution)
{
    for (size_t i = 0; i < resolution->count; i++) {
        free(resolution->needs[i].placeholder);
        wipe_text(resolution->needs[i].value);
    }
    free(resolution);
}

static void fail(struct resolution *resolution, const struct error *err)
{
    resolution->done(resolution->data, NULL, err);
    resolution_free(resolution);
}

static void hand_out(struct resolution *resolution)
{
    cleanup_wiped_json json_t *values = json_object();
    for (const struct need *need = resolution->needs; need < resolution->needs + resolution->count; need++) {
        json_object_set_new(values, need->placeholder, json_string(need->value));
        if (!need->secret)
            continue;
        allowance_spend(&need->secret->allowance, need->secret->record.scope.rate_per_minute, clock_monotonic());
        note(resolution, need->secret, "used", "");
    }
    resolution->done(resolution->data, values, NULL);
    resolution_free(resolution);
}

static void run_round(struct resolution *resolution);

static void on_fetched(void *data, const char *value, int code)
{
    struct need *need = data;
    need->value = xstrdup(value);
    need->failure = code;
    if (--need->resolution->fetching == 0)
        run_round(need->resolution);
}

static void run_round(struct resolution *resolution)
{
    struct need *end = resolution->needs + resolution->count;
    struct error err;
    bool complete = true;
    resolution->rounds++;
    for (struct need *need = resolution->needs; need < end; need++) {
        if (!startswith(need->placeholder, PLACEHOLDER_TOKEN) && judge(need, &err) < 0) {
            fail(resolution, &err);
            return;
        }
        complete = complete && need->value;
    }
    if (complete) {
        hand_out(resolution);
        return;
    }

    resolution->fetching = 1; /* Our own, so that an answer from the cache does not end the round early. */
    for (struct need *need = resolution->needs; need < end; need++) {
        struct source source;
        if (need->value || secret_source(resolution->secrets, &need->secret->record, &source, NULL) < 0)
            continue;
        resolution->fetching++;
        fetcher_get(resolution->secrets->fetcher, &need->secret->record, &source, on_fetched, need);
    }
    if (--resolution->fetching == 0)
        run_round(resolution);
}

static int mint(const struct secrets *secrets, const struct secret_demand *demand, struct need *need, struct error *err)
{
    cleanup_free char *name = placeholder_name(need->placeholder, PLACEHOLDER_TOKEN);
    const char *audience = name ? json_get_string(demand->tokens, name) : NULL;
    if (!audience)
        return error_say(err, EACCES, "the sandbox has no identity token named '%.100s'", name ? name : "");
    need->value = identity_token(&secrets->identity, demand->sandbox, audience, clock_wall());
    return 0;
}

void secrets_resolve(struct secrets *secrets, const struct secret_demand *demand, secrets_callback *done, void *data)
{
    size_t count = json_array_size(demand->placeholders);
    struct resolution *resolution = xzalloc(sizeof(*resolution) + count * sizeof(struct need));
    *resolution =
        (struct resolution){.secrets = secrets, .port = demand->port, .done = done, .data = data, .count = count};
    TEXT_COPY(resolution->tenant, demand->sandbox->tenant);
    TEXT_COPY(resolution->sandbox, demand->sandbox->id);
    TEXT_COPY(resolution->host, demand->host);
    for (size_t i = 0; i < count; i++) {
        struct need *need = &resolution->needs[i];
        need->resolution = resolution;
        need->placeholder = xstrdup(json_string_value(json_array_get(demand->placeholders, i)) ?: "");
        struct error err;
        if (startswith(need->placeholder, PLACEHOLDER_TOKEN) && mint(secrets, demand, need, &err) < 0) {
            fail(resolution, &err);
            return;
        }
    }
    run_round(resolution);
}
