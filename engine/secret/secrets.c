/* Opens the secret store, and keeps its list. */
#include <ctype.h>

#include "common/file.h"
#include "common/log.h"
#include "egress/placeholder.h"
#include "engine/secret/internal.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"
#define SPACES " \t\r\n"

int secret_name_parse(const char *text, char ret[static NAME_SIZE], struct error *err)
{
    text += strspn(text, SPACES);
    size_t size = strcspn(text, SPACES);
    char name[NAME_SIZE] = "";
    for (size_t i = 0; i < MIN(size, sizeof(name) - 1); i++)
        name[i] = (char)tolower((unsigned char)text[i]);
    if (size == 0 || strspn(name, NAME_CHARACTERS) != size || text[size + strspn(text + size, SPACES)] ||
        startswith(name, SECRET_ID_PREFIX))
        return error_say(err, EINVAL,
                         "a secret's name must be 1 to %d letters, digits, '_' and '-', and not begin with '%s'",
                         NAME_SIZE - 1, SECRET_ID_PREFIX);
    text_copy(ret, NAME_SIZE, name);
    return 0;
}

char *secret_placeholder(const struct secret_record *secret)
{
    return isempty(secret->alias) ? xasprintf(PLACEHOLDER_SECRET "%s}", secret->name)
                                  : xasprintf(PLACEHOLDER_SECRET ALIAS_PREFIX "%s}", secret->alias);
}

void secret_free(struct secret *secret)
{
    if (!secret)
        return;
    secret_record_done(&secret->record);
    targets_done(&secret->hosts);
    free(secret);
}

struct secret *secret_find(const struct secrets *secrets, const struct secret_ref *ref)
{
    struct secret *secret;
    TAILQ_FOREACH(secret, &secrets->all, link)
        if ((isempty(ref->id) ? streq(secret->record.name, ref->name) : streq(secret->record.id, ref->id)) &&
            streq(secret->record.tenant, ref->tenant))
            break;
    return secret;
}

const struct secret_record *secrets_find(const struct secrets *secrets, const struct secret_ref *ref)
{
    return (const struct secret_record *)secret_find(secrets, ref);
}

const struct secret_record *secrets_behind(const struct secrets *secrets, const char *tenant, const char *placeholder)
{
    cleanup_free char *text = placeholder_name(placeholder, PLACEHOLDER_SECRET);
    const char *alias = startswith(text, ALIAS_PREFIX), *id = startswith(text, SECRET_ID_PREFIX);
    char name[NAME_SIZE];
    if (!text || (!alias && !id && secret_name_parse(text, name, NULL) < 0))
        return NULL;
    for (const struct secret_record *secret = NULL; (secret = secrets_next(secrets, secret));) {
        bool fits = id                       ? streq(secret->id, id)
                    : isempty(secret->alias) ? !alias && streq(secret->name, name)
                                             : secret_equal(secret->alias, alias);
        if (fits && streq(secret->tenant, tenant))
            return secret;
    }
    return NULL;
}

const struct secret_record *secrets_next(const struct secrets *secrets, const struct secret_record *previous)
{
    const struct secret *secret = (const struct secret *)previous;
    return (const struct secret_record *)(secret ? TAILQ_NEXT(secret, link) : TAILQ_FIRST(&secrets->all));
}

void secret_replace(struct secrets *secrets, struct secret *old, struct secret *new)
{
    if (new)
        TAILQ_INSERT_TAIL(&secrets->all, new, link);
    if (!old)
        return;
    if (new)
        new->allowance = old->allowance;
    fetcher_forget(secrets->fetcher, &old->record);
    TAILQ_REMOVE(&secrets->all, old, link);
    secret_free(old);
}

int secret_source(const struct secrets *secrets, const struct secret_record *secret, struct source *ret,
                  struct error *err)
{
    int r = source_parse(secret->source, ret, err);
    if (r >= 0 && !secret->defined && !source_confine(ret, secret->source, secrets->allowed_sources))
        return error_say(err, EKEYREJECTED, "the source is not within the operator's secrets.allow_sources");
    return r;
}

int secrets_check_key(const struct secrets *secrets, struct error *err)
{
    const struct secret *secret;
    TAILQ_FOREACH(secret, &secrets->all, link)
        if (secret->record.sealed && !seal_fits(&secrets->key, &secret->record))
            return error_say(err, ENOKEY,
                             "%s is %s that the stored secrets are encrypted with: restore that key and restart, or "
                             "delete those secrets",
                             secrets->key_path,
                             isempty(secrets->key.fingerprint) ? "missing, and held the key" : "not the key");
    return 0;
}

void secrets_read_trail(struct secrets *secrets, const struct secret_ref *ref, secret_trail_callback *done, void *data)
{
    const struct secret *secret = secret_find(secrets, ref);
    struct secret_ref exact = *ref;
    if (secret)
        TEXT_COPY(exact.id, secret->record.id);
    trail_read(secrets->trail, &exact, done, data);
}

const char *secrets_issuer(const struct secrets *secrets)
{
    return secrets->identity.issuer;
}

json_t *secrets_key_set(const struct secrets *secrets)
{
    return secrets->identity.key_set;
}

static int open_keys(struct secrets *secrets, const char *key_file, const char *issuer, const struct datadir *datadir,
                     struct error *err)
{
    cleanup_free char *directory = datadir_path(datadir, DATA_SECRETS);
    cleanup_free char *identity = xasprintf("%s/identity.pem", directory);
    secrets->key_path = key_file ? xstrdup(key_file) : xasprintf("%s/key", directory);
    bool fresh = access(directory, F_OK) < 0;
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && fresh)
        r = file_sync(datadir->path, err);
    if (r >= 0)
        r = identity_open(&secrets->identity, identity, issuer, err);
    if (r < 0)
        return r;
    r = seal_load_key(secrets->key_path, false, &secrets->key, err);
    return r < 0 && key_file ? error_wrap(err, r, "secrets.key_file") : r == -ENOENT ? 0 : r;
}

static int adopt(struct secrets *secrets, struct secret *old, struct secret_record *record, struct error *err)
{
    struct secret *secret = xzalloc(sizeof(*secret));
    secret->record = *record;
    *record = (struct secret_record){0};
    secret_replace(secrets, old, secret);
    return targets_add(&secret->hosts, secret->record.scope.hosts, err);
}

int secrets_merge(struct secrets *secrets, struct secret_record *records, size_t count, struct error *err)
{
    cleanup_json json_t *unseen = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(unseen, records[i].id, json_integer((json_int_t)i));
    int r = 0;
    size_t known = 0; /* A new version goes to the end of the list. */
    struct secret *secret, *next;
    TAILQ_FOREACH(secret, &secrets->all, link)
        known++;
    for (secret = TAILQ_FIRST(&secrets->all); r >= 0 && secret && known-- > 0; secret = next) {
        next = TAILQ_NEXT(secret, link);
        const json_t *position = json_object_get(unseen, secret->record.id);
        struct secret_record *now = position ? &records[json_integer_value(position)] : NULL;
        json_object_del(unseen, secret->record.id);
        if (!now)
            secret_replace(secrets, secret, NULL);
        else if (now->version != secret->record.version)
            r = adopt(secrets, secret, now, err);
    }
    for (size_t i = 0; r >= 0 && i < count; i++)
        if (json_object_get(unseen, records[i].id))
            r = adopt(secrets, NULL, &records[i], err);
    return r;
}

static int load(struct secrets *secrets, struct error *err)
{
    cleanup_free struct secret_record *records = NULL;
    size_t count = 0;
    int r = store_list_secrets(secrets->store, &records, &count, err);
    if (r >= 0)
        r = secrets_merge(secrets, records, count, err);
    for (size_t i = 0; i < count; i++)
        secret_record_done(&records[i]);
    return r < 0 ? error_wrap(err, r, "load the secrets") : 0;
}

static int enable_backend(struct fetcher *fetcher, const json_t *settings, enum source_kind kind, struct error *err)
{
    return fetcher ? fetcher_enable(fetcher, kind, err) : fetcher_check(settings, kind, err);
}

/* A backend that has settings is set up even if nothing uses it yet, so that a mistake shows at once. Without a fetcher
 * they are only checked. */
static int enable_backends(struct fetcher *fetcher, const json_t *settings, struct error *err)
{
    const json_t *sources = json_object_get(settings, "allow_sources");
    int r = json_object_get(settings, "vault") ? enable_backend(fetcher, settings, SOURCE_VAULT, err) : 0;
    if (r >= 0 && json_object_get(settings, "aws"))
        r = enable_backend(fetcher, settings, SOURCE_AWS, err);
    for (size_t i = 0; r >= 0 && i < json_array_size(sources); i++) {
        r = source_kind_of(json_string_value(json_array_get(sources, i)), err);
        if (r >= 0)
            r = enable_backend(fetcher, settings, r, err);
        if (r < 0)
            error_prepend(err, "secrets.allow_sources, entry %zu", i + 1);
    }
    return r;
}

int secrets_check(const json_t *settings, struct error *err)
{
    const char *key_file = json_get_string(settings, "key_file");
    struct cipher_key key;
    int r = key_file ? seal_load_key(key_file, false, &key, err) : 0;
    explicit_bzero(&key, sizeof(key));
    if (r < 0)
        return error_wrap(err, r, "secrets.key_file");
    r = enable_backends(NULL, settings, err);
    return r < 0 ? r : secrets_check_definitions(settings, err);
}

int secrets_open(const json_t *settings, const char *issuer, const struct datadir *datadir, struct store *store,
                 struct secrets **ret, struct error *err)
{
    struct secrets *secrets = xzalloc(sizeof(*secrets));
    *secrets = (struct secrets){
        .store = store,
        .fetcher = fetcher_new(settings),
        .trail = trail_new(store),
        .allowed_sources = json_incref(json_object_get(settings, "allow_sources")),
        .writer = workers_new(1),
    };
    TAILQ_INIT(&secrets->all);
    STAILQ_INIT(&secrets->changes);
    int r = open_keys(secrets, json_get_string(settings, "key_file"), issuer ? issuer : "", datadir, err);
    if (r >= 0)
        r = enable_backends(secrets->fetcher, settings, err);
    if (r >= 0)
        r = load(secrets, err);
    if (r >= 0)
        r = secrets_define(secrets, json_object_get(settings, "defined"), err);
    if (r < 0) {
        secrets_close(secrets);
        return r;
    }

    /* Sandboxes need the server more than it needs this key, and without it nobody could delete what is lost. */
    struct error problem;
    if (secrets_check_key(secrets, &problem) < 0)
        log_error("%s", problem.message);
    *ret = secrets;
    return 0;
}

bool secrets_busy(const struct secrets *secrets)
{
    return workers_busy(secrets->writer) || fetcher_busy(secrets->fetcher) || trail_busy(secrets->trail);
}

void secrets_close(struct secrets *secrets)
{
    if (!secrets)
        return;
    for (struct secret *secret = TAILQ_FIRST(&secrets->all), *next; secret; secret = next) {
        next = TAILQ_NEXT(secret, link);
        secret_free(secret);
    }
    fetcher_free(secrets->fetcher);
    trail_free(secrets->trail);
    identity_close(&secrets->identity);
    json_decref(secrets->allowed_sources);
    explicit_bzero(&secrets->key, sizeof(secrets->key));
    free(secrets->key_path);
    free(secrets);
}

void secrets_report_uses(struct secrets *secrets, secret_reporter *report, void *data)
{
    trail_report(secrets->trail, report, data);
}
