/* Creates, updates and deletes, one at a time. A change is judged when its turn comes, against the secrets as they
 * then are. A worker seals and stores it, and only then does it take effect. */
#include "common/clock.h"
#include "common/encoding.h"
#include "engine/secret/internal.h"
#include "engine/secret/wipe.h"

#define SECRETS_PER_TENANT 1000

enum change_kind {
    CHANGE_CREATE,
    CHANGE_UPDATE,
    CHANGE_DELETE,
    CHANGE_RELOAD /* It takes its turn too, since the others hold on to a secret while they are written. */
};

struct change {
    struct secrets *secrets;
    enum change_kind kind;
    char tenant[ID_SIZE];
    struct secret_ref ref;
    char *value;
    bool keeps_terms, same_value;
    struct secret *old, *draft;

    /* For the worker. */
    struct secret_event event;
    struct secret_record *stored; /* Of a reload. */
    size_t count;
    struct cipher_key key;
    int result;
    struct error error;

    secret_change_callback *done;
    void *data;
    STAILQ_ENTRY(change) link;
};

int secret_draft(const struct secret_ref *ref, const struct secret_terms *terms, struct secret **ret, struct error *err)
{
    CLEANUP(secret_free) struct secret *secret = xzalloc(sizeof(*secret));
    struct secret_record *record = &secret->record;
    id_new(record->id);
    TEXT_COPY(record->tenant, ref->tenant);
    TEXT_COPY(record->name, ref->name);
    record->version = 1;
    record->created_at = record->changed_at = clock_wall();
    record->source = xstrdup(terms->source);
    record->scope = terms->scope;
    record->scope.hosts = json_incref(terms->scope.hosts) ?: json_array();
    record->labels = json_incref(terms->labels) ?: json_object();
    int r = targets_add(&secret->hosts, record->scope.hosts, err);
    if (r < 0)
        return error_wrap(err, r, "the secret's hosts");
    *ret = TAKE(secret);
    return 0;
}

void secret_succeed(struct secret *draft, const struct secret *old)
{
    struct secret_record *record = &draft->record;
    TEXT_COPY(record->id, old->record.id);
    TEXT_COPY(record->name, old->record.name);
    TEXT_COPY(record->alias, old->record.alias);
    record->version = old->record.version + 1;
    record->created_at = old->record.created_at;
    record->idempotency_key = xstrdup(old->record.idempotency_key);
    record->fingerprint = xstrdup(old->record.fingerprint);
}

static int judge_value(const struct change *change, struct error *err)
{
    const struct secret_record *draft = &change->draft->record;
    if (strlen(change->value) > SECRET_VALUE_MAX)
        return error_say(err, EINVAL, "a secret's value may have at most 64 KiB");
    if (draft->source && !isempty(change->value))
        return error_say(err, EINVAL, "a secret that has a source must have an empty value");
    /* Values under two keys could never be read together again. */
    return draft->source ? secret_source(change->secrets, draft, &(struct source){0}, err)
                         : secrets_check_key(change->secrets, err);
}

/* Only the first version can tell. */
static bool has_other_value(const struct change *change, const struct secret_record *secret)
{
    if (!change->same_value || !secret->sealed || secret->version != 1)
        return false;
    cleanup_wiped_text char *value = seal_open(&change->secrets->key, secret);
    return value && !secret_equal(value, change->value);
}

/* Returns 1, with change->old set, if the request is a repeat. */
static int judge_create(struct change *change, struct error *err)
{
    const struct secret_record *draft = &change->draft->record;
    size_t count = 0;
    struct secret *secret;
    TAILQ_FOREACH(secret, &change->secrets->all, link) {
        if (!streq(secret->record.tenant, draft->tenant))
            continue;
        count += !secret->record.defined;
        if (!streq(secret->record.idempotency_key, draft->idempotency_key))
            continue;
        if (!streq(secret->record.fingerprint, draft->fingerprint) || has_other_value(change, &secret->record))
            return error_say(err, EEXIST, "this idempotency key was used for a different request");
        change->old = secret;
        return 1;
    }
    if (change->old)
        return error_say(err, EBUSY, "a secret named '%s' exists already", draft->name);
    if (count >= SECRETS_PER_TENANT)
        return error_say(err, ETOOMANYREFS, "a tenant may have at most %d secrets", SECRETS_PER_TENANT);
    return judge_value(change, err);
}

static int judge_update(struct change *change, struct error *err)
{
    const struct secret_record *old = &change->old->record;
    if (change->keeps_terms) {
        int r = secret_draft(&change->ref, &(struct secret_terms){old->source, old->scope, old->labels}, &change->draft,
                             err);
        if (r < 0)
            return r;
    }
    secret_succeed(change->draft, change->old);
    /* Whoever supplies a value may send it anywhere. Whoever does not could read it by adding a host of their own. */
    if (old->source && change->draft->record.source && !scope_covers(&change->old->hosts, &change->draft->hosts))
        return error_say(err, EKEYREJECTED, "the hosts of a secret that has a source can only be narrowed");
    return judge_value(change, err);
}

static int judge(struct change *change, struct error *err)
{
    if (change->kind == CHANGE_RELOAD)
        return 0;
    change->old = secret_find(change->secrets, &change->ref);
    if (change->kind == CHANGE_CREATE)
        return judge_create(change, err);
    if (!change->old)
        return error_say(err, ENOENT, "there is no such secret");
    if (change->old->record.defined)
        return error_say(err, EBUSY, "the secret '%s' is defined in the server's settings, and changes only there",
                         change->old->record.name);
    return change->kind == CHANGE_UPDATE ? judge_update(change, err) : 0;
}

static int write_change(struct change *change, struct error *err)
{
    const struct secrets *secrets = change->secrets;
    if (change->kind == CHANGE_RELOAD)
        return store_list_secrets(secrets->store, &change->stored, &change->count, err);
    if (change->kind == CHANGE_DELETE)
        return store_delete_secret(secrets->store, &change->event, err);

    struct secret_record *record = &change->draft->record;
    int r = 0;
    if (!record->source && isempty(change->key.fingerprint))
        r = seal_load_key(secrets->key_path, true, &change->key, err);
    if (r >= 0 && !record->source)
        r = seal_value(&change->key, record, change->value, err);
    return r < 0 ? r : store_put_secret(secrets->store, record, &change->event, err);
}

static void work(void *data)
{
    struct change *change = data;
    change->result = write_change(change, &change->error);
}

static void change_free(struct change *change)
{
    secret_free(change->draft);
    for (size_t i = 0; i < change->count; i++)
        secret_record_done(&change->stored[i]);
    free(change->stored);
    wipe_text(change->value);
    explicit_bzero(&change->key, sizeof(change->key));
    free(change);
}

static void finish(struct change *change, const struct secret *secret)
{
    change->done(change->data, (const struct secret_record *)secret, change->result < 0 ? &change->error : NULL);
    change_free(change);
}

static callback on_written;

static void advance(struct secrets *secrets)
{
    static const char *const events[] = {
        [CHANGE_CREATE] = "created", [CHANGE_UPDATE] = "updated", [CHANGE_DELETE] = "deleted"};

    for (struct change *change; !workers_busy(secrets->writer) && (change = STAILQ_FIRST(&secrets->changes));) {
        STAILQ_REMOVE_HEAD(&secrets->changes, link);
        change->result = judge(change, &change->error);
        if (change->result != 0) {
            finish(change, change->result > 0 ? change->old : NULL);
            continue;
        }
        if (change->kind != CHANGE_RELOAD)
            change->event = trail_event(secrets->trail, &(change->draft ?: change->old)->record, events[change->kind]);
        change->key = secrets->key;
        workers_run(secrets->writer, work, on_written, change);
    }
}

static void on_written(void *data)
{
    struct change *change = data;
    struct secrets *secrets = change->secrets;
    if (!isempty(change->key.fingerprint))
        secrets->key = change->key;
    struct secret *secret = change->result >= 0 ? TAKE(change->draft) : NULL;
    if (change->result >= 0 && change->kind == CHANGE_RELOAD)
        change->result = secrets_merge(secrets, change->stored, change->count, &change->error);
    else if (change->result >= 0)
        secret_replace(secrets, change->old, secret);
    finish(change, secret);
    advance(secrets);
}

static void submit(struct secrets *secrets, enum change_kind kind, const struct secret_request *request,
                   secret_change_callback *done, void *data)
{
    const struct secret_terms *terms = request->terms ?: kind == CHANGE_CREATE ? &(struct secret_terms){0} : NULL;
    struct secret *draft = NULL;
    struct error err;
    if (terms && secret_draft(&request->ref, terms, &draft, &err) < 0) {
        done(data, NULL, &err);
        return;
    }
    if (kind == CHANGE_CREATE) {
        draft->record.idempotency_key = xstrdup(request->idempotency.key);
        draft->record.fingerprint = xstrdup(request->idempotency.fingerprint);
        if (request->randomized)
            hex_random(draft->record.alias, sizeof(draft->record.alias));
    }

    struct change *change = xzalloc(sizeof(*change));
    *change = (struct change){
        .secrets = secrets,
        .kind = kind,
        .ref = request->ref,
        .value = xstrdup(request->value),
        .keeps_terms = !terms,
        .same_value = request->same_value,
        .draft = draft,
        .done = done,
        .data = data,
    };
    TEXT_COPY(change->tenant, request->ref.tenant);
    change->ref.tenant = change->tenant;
    STAILQ_INSERT_TAIL(&secrets->changes, change, link);
    advance(secrets);
}

void secrets_create(struct secrets *secrets, const struct secret_request *request, secret_change_callback *done,
                    void *data)
{
    submit(secrets, CHANGE_CREATE, request, done, data);
}

void secrets_update(struct secrets *secrets, const struct secret_request *request, secret_change_callback *done,
                    void *data)
{
    submit(secrets, CHANGE_UPDATE, request, done, data);
}

void secrets_delete(struct secrets *secrets, const struct secret_ref *ref, secret_change_callback *done, void *data)
{
    submit(secrets, CHANGE_DELETE, &(struct secret_request){.ref = *ref}, done, data);
}

void secrets_reload(struct secrets *secrets, secret_change_callback *done, void *data)
{
    submit(secrets, CHANGE_RELOAD, &(struct secret_request){.ref.tenant = ""}, done, data);
}
