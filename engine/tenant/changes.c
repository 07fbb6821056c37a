/* Changing tenants and keys. The database decides what conflicts, and the roster is then read again whole, so that
 * memory cannot disagree with it. */
#include "common/clock.h"
#include "engine/internal.h"
#include "engine/store/tenants.h"

#define TENANT_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"
#define KEY_CHARACTERS TENANT_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ."
#define TENANTS_MAX 10000
#define KEYS_MAX 1000 /* Of one tenant. */

struct change {
    struct engine *engine;
    struct roster_change stored;
    char secret[KEY_TEXT_SIZE];
    struct roster roster;
    struct error error;
    struct tenants_completion completion;
};

static void work(void *data)
{
    struct change *change = data;
    store_change_roster(change->engine->store, &change->stored, &change->roster, &change->error);
}

static void on_worked(void *data)
{
    cleanup_free struct change *change = data;
    bool failed = change->error.code != 0;
    if (!failed)
        keyring_replace(&change->engine->keyring, change->roster);
    const char *id = isempty(change->stored.key.id) ? change->stored.tenant.id : change->stored.key.id;
    change->completion.run(change->completion.data, failed ? &change->error : NULL, id,
                           isempty(change->secret) ? NULL : change->secret);
    explicit_bzero(change->secret, sizeof(change->secret));
}

static void submit(struct engine *engine, const struct roster_change *stored, struct tenants_completion completion)
{
    struct change *change = xzalloc(sizeof(*change));
    *change = (struct change){.engine = engine, .stored = *stored, .completion = completion};
    if (stored->verb == ROSTER_ADD_KEY || stored->verb == ROSTER_ROTATE_KEY)
        key_mint(&change->stored.key, change->secret);
    workers_run(engine->crews[CREW_CLERK], work, on_worked, change);
}

static bool is_label(const char *name, const char *characters)
{
    return !isempty(name) && strlen(name) < LABEL_SIZE && !name[strspn(name, characters)] && !strchr("-_.", *name);
}

int tenant_create(struct engine *engine, const char *name, const int64_t quotas[static QUOTA_COUNT],
                  struct tenants_completion completion, struct error *err)
{
    if (!is_label(name, TENANT_CHARACTERS))
        return error_say(err, EINVAL,
                         "a tenant's name must be 1 to %d lowercase letters, digits, '-' and '_', and "
                         "begin with a letter or a digit",
                         LABEL_SIZE - 1);
    if (streq(name, "e2b"))
        return error_say(err, EINVAL, "the name 'e2b' is that of the built-in templates");
    if (engine->keyring.roster.tenant_count >= TENANTS_MAX)
        return error_say(err, EDQUOT, "a server can have %d tenants", TENANTS_MAX);
    struct roster_change change = {.verb = ROSTER_ADD_TENANT, .tenant.created_at = clock_wall()};
    id_new(change.tenant.id);
    TEXT_COPY(change.tenant.name, name);
    memcpy(change.tenant.quotas, quotas, sizeof(change.tenant.quotas));
    submit(engine, &change, completion);
    return 0;
}

void tenant_set_quotas(struct engine *engine, const struct tenant_record *tenant,
                       const int64_t quotas[static QUOTA_COUNT], struct tenants_completion completion)
{
    struct roster_change change = {.verb = ROSTER_SET_QUOTAS, .tenant = *tenant};
    memcpy(change.tenant.quotas, quotas, sizeof(change.tenant.quotas));
    submit(engine, &change, completion);
}

int tenant_delete(struct engine *engine, const struct tenant_record *tenant, struct tenants_completion completion,
                  struct error *err)
{
    if (streq(tenant->name, DEFAULT_TENANT))
        return error_say(err, EINVAL, "the tenant '" DEFAULT_TENANT "' cannot be deleted");
    submit(engine, &(struct roster_change){.verb = ROSTER_DELETE_TENANT, .tenant = *tenant}, completion);
    return 0;
}

static int check_scopes(const struct caller *caller, const struct key_record *key, struct error *err)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if ((key->scopes & SCOPE_BIT(scope)) && caller_check(caller, scope, err) < 0)
            return -EKEYREJECTED;
    return 0;
}

/* Nobody but an admin gets a secret that can do more than its own, or for longer. */
static int check_grant(const struct engine *engine, const struct caller *caller, const struct key_record *key,
                       struct error *err)
{
    const struct key_record *own = key_find(engine, caller->key);
    if (!own)
        return error_say(err, EACCES, "the key has been revoked");
    if (key->expires_at != 0 && key->expires_at <= clock_wall())
        return error_say(err, EINVAL, "the key's expiry is in the past: give a later one");
    if (own->expires_at != 0 && !caller_may(caller, SCOPE_ADMIN) &&
        (key->expires_at == 0 || key->expires_at > own->expires_at))
        return error_say(err, EKEYREJECTED, "the key must expire no later than yours, at %s",
                         rfc3339_format(own->expires_at, (char[DATE_SIZE]){0}));
    return check_scopes(caller, key, err);
}

static size_t count_keys(const struct roster *roster, const char *tenant)
{
    size_t count = 0;
    for (size_t i = 0; i < roster->key_count; i++)
        count += streq(roster->keys[i].tenant, tenant);
    return count;
}

int key_create(struct engine *engine, const struct caller *caller, const struct key_request *request,
               struct tenants_completion completion, struct error *err)
{
    if (!is_label(request->name, KEY_CHARACTERS))
        return error_say(err, EINVAL,
                         "a key's name must be 1 to %d letters, digits, '.', '-' and '_', and begin with "
                         "a letter or a digit",
                         LABEL_SIZE - 1);
    if (request->scopes == 0)
        return error_say(err, EINVAL, "a key needs a scope");
    if (request->scopes >= SCOPE_BIT(SCOPE_METRICS) &&
        !streq(engine_tenant_name(engine, request->tenant), DEFAULT_TENANT))
        return error_say(err, EINVAL, "the scopes 'admin' and 'metrics' are only for the tenant '" DEFAULT_TENANT "'");
    if (count_keys(&engine->keyring.roster, request->tenant) >= KEYS_MAX)
        return error_say(err, EDQUOT, "a tenant can have %d keys", KEYS_MAX);

    struct roster_change change = {
        .verb = ROSTER_ADD_KEY,
        .key = {.scopes = request->scopes, .created_at = clock_wall(), .expires_at = request->expires_at},
    };
    id_new(change.key.id);
    TEXT_COPY(change.key.tenant, request->tenant);
    TEXT_COPY(change.key.name, request->name);
    int r = check_grant(engine, caller, &change.key, err);
    if (r >= 0)
        submit(engine, &change, completion);
    return r;
}

static int refuse_initial(const struct engine *engine, const struct key_record *key, struct error *err)
{
    struct caller initial = caller_initial(engine);
    if (!streq(key->id, initial.key))
        return 0;
    return error_say(err, EBUSY, "this key is in the data directory: remove '" DATA_API_KEY "' there, and restart");
}

int key_rotate(struct engine *engine, const struct caller *caller, const struct key_record *key, int64_t grace,
               int64_t expires_at, struct tenants_completion completion, struct error *err)
{
    struct roster_change change = {.verb = ROSTER_ROTATE_KEY, .key = *key};
    change.key.rotated_at = clock_wall();
    change.key.old_expires_at = MIN(change.key.rotated_at + grace, key->expires_at ?: INT64_MAX);
    change.key.expires_at = expires_at ?: key->expires_at;
    int r = check_grant(engine, caller, &change.key, err);
    if (r >= 0)
        r = refuse_initial(engine, key, err);
    if (r >= 0)
        submit(engine, &change, completion);
    return r;
}

int key_revoke(struct engine *engine, const struct caller *caller, const struct key_record *key,
               struct tenants_completion completion, struct error *err)
{
    int r = check_scopes(caller, key, err);
    if (r >= 0)
        r = refuse_initial(engine, key, err);
    if (r >= 0)
        submit(engine, &(struct roster_change){.verb = ROSTER_DELETE_KEY, .key = *key}, completion);
    return r;
}
