/* The operator's secrets. They are stored like any other, so that they keep their ids, and an edit of the settings
 * shows in the trail as a new version. Nothing is stored unless all of them are valid. */
#include "engine/secret/internal.h"
#include "engine/store/tenants.h"

static struct secret *namesake(const struct secrets *secrets, const struct secret *secret)
{
    struct secret_ref ref = {.tenant = secret->record.tenant};
    TEXT_COPY(ref.name, secret->record.name);
    return secret_find(secrets, &ref);
}

/* Returns the kind of its source. */
static int read_terms(const json_t *definition, struct secret_terms *ret, struct error *err)
{
    *ret = (struct secret_terms){
        .source = json_get_string(definition, "source"),
        .scope.hosts = json_object_get(definition, "hosts"),
        .scope.rate_per_minute = json_integer_value(json_object_get(definition, "rate_per_minute")),
    };
    if (!ret->source)
        return error_say(err, EINVAL, "needs a source");
    if (json_array_size(ret->scope.hosts) == 0)
        return error_say(err, EINVAL, "needs hosts: '*' lets any API caller send it to a host of their own");
    const char *expiry = json_get_string(definition, "expires_at");
    if (expiry && scope_parse_expiry(expiry, &ret->scope.expires_at) < 0)
        return error_say(err, EINVAL, "expires_at is not a time");
    struct source source;
    int r = source_parse(ret->source, &source, err);
    return r < 0 ? r : (int)source.kind;
}

int secrets_check_definitions(const json_t *settings, struct error *err)
{
    const char *name;
    json_t *definition;
    json_object_foreach(json_object_get(settings, "defined"), name, definition) {
        int r = secret_name_parse(name, (char[NAME_SIZE]){0}, err);
        if (r >= 0)
            r = read_terms(definition, &(struct secret_terms){0}, err);
        if (r >= 0)
            r = fetcher_check(settings, r, err);
        if (r < 0)
            return error_wrap(err, r, "secrets.defined.%.128s", name);
    }
    return 0;
}

static int read_definition(struct secrets *secrets, const char *name, const json_t *definition, struct secret **ret,
                           struct error *err)
{
    char tenant[ID_SIZE];
    struct secret_ref ref = {.tenant = tenant};
    struct secret_terms terms;
    int r = secret_name_parse(name, ref.name, err);
    if (r >= 0)
        r = read_terms(definition, &terms, err);
    if (r >= 0)
        r = fetcher_enable(secrets->fetcher, r, err);
    if (r >= 0)
        r = store_find_tenant(secrets->store, json_get_string(definition, "tenant") ?: DEFAULT_TENANT, tenant, err);
    if (r < 0)
        return r;
    const struct secret *old = secret_find(secrets, &ref);
    if (old && !old->record.defined)
        return error_say(err, EEXIST, "a secret of that name was made through the API: delete it, or choose another");
    r = secret_draft(&ref, &terms, ret, err);
    if (r >= 0)
        (*ret)->record.defined = true;
    return r;
}

static bool same_terms(const struct secret_record *a, const struct secret_record *b)
{
    return streq(a->source, b->source) && json_equal(a->scope.hosts, b->scope.hosts) &&
           a->scope.expires_at == b->scope.expires_at && a->scope.rate_per_minute == b->scope.rate_per_minute;
}

static int delete_undefined(struct secrets *secrets, struct secret *const *drafts, struct error *err)
{
    for (struct secret *secret = TAILQ_FIRST(&secrets->all), *next; secret; secret = next) {
        next = TAILQ_NEXT(secret, link);
        bool wanted = !secret->record.defined;
        for (struct secret *const *draft = drafts; !wanted && *draft; draft++)
            wanted = streq((*draft)->record.name, secret->record.name) &&
                     streq((*draft)->record.tenant, secret->record.tenant);
        if (wanted)
            continue;
        struct secret_event event = trail_event(secrets->trail, &secret->record, "deleted");
        int r = store_delete_secret(secrets->store, &event, err);
        if (r < 0)
            return r;
        secret_replace(secrets, secret, NULL);
    }
    return 0;
}

/* Takes the draft if it is news. */
static int put(struct secrets *secrets, struct secret **draft, struct error *err)
{
    struct secret *old = namesake(secrets, *draft);
    if (old && same_terms(&old->record, &(*draft)->record))
        return 0;
    if (old)
        secret_succeed(*draft, old);
    struct secret_event event = trail_event(secrets->trail, &(*draft)->record, old ? "updated" : "created");
    int r = store_put_secret(secrets->store, &(*draft)->record, &event, err);
    if (r >= 0)
        secret_replace(secrets, old, TAKE(*draft));
    return r;
}

int secrets_define(struct secrets *secrets, json_t *definitions, struct error *err)
{
    cleanup_free struct secret **drafts = xzalloc((json_object_size(definitions) + 1) * sizeof(struct secret *));
    size_t count = 0;
    int r = 0;
    const char *name;
    json_t *definition;
    json_object_foreach(definitions, name, definition) {
        r = read_definition(secrets, name, definition, &drafts[count++], err);
        if (r < 0) {
            error_prepend(err, "secrets.defined.%.128s", name);
            break;
        }
    }
    if (r >= 0)
        r = delete_undefined(secrets, drafts, err);
    for (struct secret **draft = drafts; r >= 0 && *draft; draft++)
        r = put(secrets, draft, err);
    for (size_t i = 0; i < count; i++)
        secret_free(drafts[i]);
    return r;
}
