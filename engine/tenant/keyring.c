#include "engine/tenant/keyring.h"

#include "common/encoding.h"
#include "common/file.h"
#include "engine/internal.h"
#include "engine/store/tenants.h"

/* Some SDK releases refuse a key of any other shape. */
#define KEY_PREFIX "e2b_"
#define KEY_DIGITS 40

static void note_key(struct key_record *record, const char *text)
{
    digest_of(text, strlen(text), record->digest);
    TEXT_COPY(record->hint, text + strlen(text) - (sizeof(record->hint) - 1));
}

char *key_mint(struct key_record *record, char text[static KEY_TEXT_SIZE])
{
    char digits[KEY_DIGITS + 1];
    snprintf(text, KEY_TEXT_SIZE, KEY_PREFIX "%.40s", hex_random(digits, sizeof(digits)));
    note_key(record, text);
    return text;
}

int keyring_read_or_make(const char *path, char **ret, struct error *err)
{
    int r = file_read(AT_FDCWD, path, ret, err);
    if (r >= 0 && !hex_valid(startswith(*ret, KEY_PREFIX), KEY_DIGITS))
        return error_say(err, EINVAL, "%s must hold " KEY_PREFIX " and %d hex digits: remove it to get a new key", path,
                         KEY_DIGITS);
    if (r != -ENOENT)
        return r;

    *ret = key_mint(&(struct key_record){0}, xzalloc(KEY_TEXT_SIZE));
    cleanup_free char *line = xasprintf("%s\n", *ret);
    return file_replace(path, 0600, line, strlen(line), err);
}

int keyring_check_chosen(const char *key, struct error *err)
{
    if (hex_valid(startswith(key, KEY_PREFIX), KEY_DIGITS))
        return 0;
    return error_say(err, EINVAL,
                     KEY_VARIABLE " must be " KEY_PREFIX " and %d lowercase hex digits, as from: echo " KEY_PREFIX
                                  "$(openssl rand -hex %d)",
                     KEY_DIGITS, KEY_DIGITS / 2);
}

int keyring_choose(const char *path, const char *key, struct error *err)
{
    cleanup_free char *known = NULL, *line = xasprintf("%s\n", key);
    int r = keyring_check_chosen(key, err);
    if (r < 0 || (file_read(AT_FDCWD, path, &known, NULL) >= 0 && streq(known, key)))
        return r;
    return file_replace(path, 0600, line, strlen(line), err);
}

static int load(struct keyring *keyring, struct store *store, struct error *err)
{
    struct roster roster;
    int r = store_read_roster(store, &roster, err);
    if (r >= 0)
        keyring_replace(keyring, roster);
    return r;
}

int keyring_open(struct keyring *keyring, struct store *store, const char *path, struct error *err)
{
    int r = keyring_read_or_make(path, &keyring->initial, err);
    if (r >= 0)
        r = load(keyring, store, err);
    if (r < 0)
        return r;
    struct key_record key = {.name = INITIAL_KEY, .scopes = SCOPE_BIT(SCOPE_ADMIN)};
    note_key(&key, keyring->initial);
    const struct key_record *known = keyring_find(keyring, key.digest);
    if (known && streq(known->name, key.name) && streq(known->hint, key.hint))
        return 0;
    r = store_put_key(store, DEFAULT_TENANT, &key, err);
    return r < 0 ? r : load(keyring, store, err);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b); /* Both kinds of record begin with theirs. */
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct keyring_entry *)a)->digest, ((const struct keyring_entry *)b)->digest);
}

static const struct tenant_record *roster_find(const struct roster *roster, const char *id)
{
    return roster->tenants ? bsearch(id, roster->tenants, roster->tenant_count, sizeof(*roster->tenants), compare_ids)
                           : NULL;
}

static void forget(struct keyring *keyring)
{
    free(keyring->roster.tenants);
    free(keyring->roster.keys);
    free(keyring->by_digest);
    free(keyring->spent_until);
}

void keyring_replace(struct keyring *keyring, struct roster roster)
{
    int64_t *spent_until = xzalloc((roster.tenant_count + 1) * sizeof(*spent_until));
    for (size_t i = 0; i < roster.tenant_count; i++) {
        const struct tenant_record *now = &roster.tenants[i], *before = roster_find(&keyring->roster, now->id);
        if (before && before->quotas[QUOTA_REQUESTS] == now->quotas[QUOTA_REQUESTS])
            spent_until[i] = keyring->spent_until[before - keyring->roster.tenants];
    }
    struct keyring_entry *entries = xzalloc((2 * roster.key_count + 1) * sizeof(*entries));
    size_t count = 0;
    for (size_t i = 0; i < roster.key_count; i++) {
        const struct key_record *key = &roster.keys[i];
        entries[count++] = (struct keyring_entry){key->digest, key};
        if (!isempty(key->old_digest))
            entries[count++] = (struct keyring_entry){key->old_digest, key};
    }
    qsort(entries, count, sizeof(*entries), compare_entries);

    forget(keyring);
    keyring->roster = roster;
    keyring->by_digest = entries;
    keyring->digest_count = count;
    keyring->spent_until = spent_until;
    if (keyring->on_change)
        task_queue(keyring->on_change);
}

void keyring_close(struct keyring *keyring)
{
    forget(keyring);
    free(keyring->initial);
    *keyring = (struct keyring){0};
}

/* How long this takes says something about a digest, which is of no help in guessing a key. */
const struct key_record *keyring_find(const struct keyring *keyring, const char *digest)
{
    const struct keyring_entry *found = bsearch(&(struct keyring_entry){digest, NULL}, keyring->by_digest,
                                                keyring->digest_count, sizeof(*found), compare_entries);
    return found ? found->key : NULL;
}

const struct roster *tenants_roster(const struct engine *engine)
{
    return &engine->keyring.roster;
}

const struct tenant_record *tenant_find(const struct engine *engine, const char *id)
{
    return roster_find(&engine->keyring.roster, id);
}

const struct tenant_record *tenant_find_named(const struct engine *engine, const char *name)
{
    const struct roster *roster = &engine->keyring.roster;
    for (size_t i = 0; i < roster->tenant_count; i++)
        if (streq(roster->tenants[i].name, name))
            return &roster->tenants[i];
    return NULL;
}

const struct key_record *key_find(const struct engine *engine, const char *id)
{
    const struct roster *roster = &engine->keyring.roster;
    return roster->keys ? bsearch(id, roster->keys, roster->key_count, sizeof(*roster->keys), compare_ids) : NULL;
}

void tenants_on_change(struct engine *engine, struct task *task)
{
    engine->keyring.on_change = task;
}

char *engine_sign(const struct engine *engine, const char *text, char mac[static DIGEST_SIZE])
{
    return keyed_digest(engine->keyring.initial, text, mac);
}

const char *engine_tenant_name(const struct engine *engine, const char *tenant)
{
    const struct tenant_record *record = tenant_find(engine, tenant);
    return record ? record->name : tenant;
}
