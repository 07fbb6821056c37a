/* The catalogue. An image is made before its record is stored and removed after that is gone, so all that a crash can
 * leave is an image without a record. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/hooks.h"
#include "engine/store/volumes.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define IDLE_TIME SECONDS(30)

struct volume {
    struct volume_record record; /* First, so that a pointer to one is a pointer to the other. */
    struct engine *engine;
    bool changing; /* It is being made or deleted: its name is taken, but nothing finds it. */
    struct volume_completion completion;
    struct quota_claim claim;
    struct error error;
    TAILQ_ENTRY(volume) link;
};

static struct volume *volume_new(struct engine *engine, const struct volume_record *record)
{
    struct volume *volume = xzalloc(sizeof(*volume));
    volume->record = *record;
    volume->engine = engine;
    TAILQ_INSERT_TAIL(&engine->volumes, volume, link);
    return volume;
}

const struct volume_record *volume_next_of_all(const struct engine *engine, const struct volume_record *previous)
{
    const struct volume *volume =
        previous ? TAILQ_NEXT((const struct volume *)previous, link) : TAILQ_FIRST(&engine->volumes);
    return volume ? &volume->record : NULL;
}

const struct volume_record *volume_next(const struct engine *engine, const char *tenant,
                                        const struct volume_record *previous)
{
    while ((previous = volume_next_of_all(engine, previous)))
        if (!((const struct volume *)previous)->changing && (!tenant || streq(previous->tenant, tenant)))
            break;
    return previous;
}

const struct volume_record *volume_find(const struct engine *engine, const char *tenant, const char *id)
{
    const struct volume_record *volume = volume_next(engine, tenant, NULL);
    while (volume && !streq(volume->id, id))
        volume = volume_next(engine, tenant, volume);
    return volume;
}

char *volume_token(const struct engine *engine, const char *id, char token[static DIGEST_SIZE])
{
    cleanup_free char *text = xasprintf("volume %s", id);
    return engine_sign(engine, text, token);
}

static void begin_change(struct volume *volume, callback *work, callback *done, struct volume_completion completion)
{
    volume->changing = true;
    volume->completion = completion;
    volume->error = (struct error){0};
    workers_run(volume->engine->crews[CREW_FILERS], work, done, volume);
}

static void end_change(struct volume *volume, bool exists)
{
    volume->changing = !exists;
    chores_stir(volume->engine);
    /* An errno has a meaning for the caller, which a mount's EINVAL or a file's ENOENT must not take on. */
    struct error *error = volume->error.code != 0 ? &volume->error : NULL;
    if (error && error->code != ENOSPC && error->code != EAGAIN && error->code != EDQUOT)
        error->code = EIO;
    volume->completion.run(volume->completion.data, error, &volume->record);
    if (exists)
        return;
    TAILQ_REMOVE(&volume->engine->volumes, volume, link);
    free(volume);
}

static void remove_image(const struct engine *engine, const char *name)
{
    struct error err;
    if (volume_image_remove(&engine->pool, name, &err) < 0)
        log_warn("%s; the next start will try again", err.message);
}

static void make(void *data)
{
    struct volume *volume = data;
    const struct engine *engine = volume->engine;
    struct error err;
    if (volume_image_make(&engine->pool, volume->record.id, engine->options.volume_mib, &err) < 0 ||
        store_add_volume(engine->store, &volume->record, &volume->claim, &err) < 0) {
        volume->error = err;
        remove_image(engine, volume->record.id);
    }
}

static void on_made(void *data)
{
    struct volume *volume = data;
    end_change(volume, volume->error.code == 0);
}

int volume_create(struct engine *engine, const char *tenant, const char *name, struct volume_completion completion,
                  struct error *err)
{
    if (isempty(name) || strlen(name) >= NAME_SIZE || name[strspn(name, NAME_CHARACTERS)])
        return error_say(err, EINVAL, "a volume's name must be 1 to %d letters, digits, hyphens and underscores",
                         NAME_SIZE - 1);
    const struct volume *other;
    TAILQ_FOREACH(other, &engine->volumes, link)
        if (streq(other->record.tenant, tenant) && streq(other->record.name, name))
            return error_say(err, EINVAL, "a volume named '%s' exists already", name);
    if (pool_is_full(engine))
        return error_say(err, ENOSPC, "%s", pool_is_full(engine)->message);
    struct quota_claim claim = {0};
    if (quota_check_volume(engine, tenant, &claim, err) < 0)
        return -EDQUOT;

    struct volume_record record = {.created_at = clock_wall()};
    id_new(record.id);
    TEXT_COPY(record.tenant, tenant);
    TEXT_COPY(record.node, engine->datadir.node);
    TEXT_COPY(record.name, name);
    struct volume *volume = volume_new(engine, &record);
    volume->claim = claim;
    begin_change(volume, make, on_made, completion);
    return 0;
}

static void destroy(void *data)
{
    struct volume *volume = data;
    if (store_delete_volume(volume->engine->store, volume->record.id, &volume->error) >= 0)
        remove_image(volume->engine, volume->record.id);
}

static void on_destroyed(void *data)
{
    struct volume *volume = data;
    end_change(volume, volume->error.code != 0);
}

int volume_delete(struct engine *engine, const struct volume_record *volume, struct volume_completion completion,
                  struct error *err)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (mounts_have_volume(sandbox->record.volumes, volume->id))
            return error_say(err, EBUSY, "volume '%s' is mounted in sandbox %s: kill that first", volume->name,
                             sandbox->record.id);
    begin_change((struct volume *)volume, destroy, on_destroyed, completion);
    return 0;
}

bool volume_is_changing(const struct volume_record *volume)
{
    return ((const struct volume *)volume)->changing;
}

void volumes_adopt(struct engine *engine, const struct volume_record *records, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!volume_find(engine, NULL, records[i].id))
            volume_new(engine, &records[i]);
}

void volumes_forget(struct engine *engine, const char *tenant)
{
    for (struct volume *volume = TAILQ_FIRST(&engine->volumes), *next; volume; volume = next) {
        next = TAILQ_NEXT(volume, link);
        if (tenant && !streq(volume->record.tenant, tenant))
            continue;
        TAILQ_REMOVE(&engine->volumes, volume, link);
        free(volume);
    }
}

int volumes_open(struct engine *engine, struct error *err)
{
    cleanup_free struct volume_record *records = NULL;
    size_t count = 0;
    int r = store_list_volumes(engine->store, engine->datadir.node, &records, &count, err);
    for (size_t i = 0; r >= 0 && engine->cluster && i < count; i++)
        r = volume_fetch(engine, &records[i], err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++)
        volume_new(engine, &records[i]);

    cleanup_free char *directory = pool_volume_path(&engine->pool, "");
    cleanup_strv char **names = NULL;
    r = dir_list(AT_FDCWD, directory, &names, err);
    for (char **name = names; r >= 0 && *name; name++)
        if (!volume_find(engine, NULL, *name) && (!engine->cluster || (r = volume_set_aside(engine, *name, err)) >= 0))
            remove_image(engine, *name);
    return r;
}

void volumes_close(struct engine *engine)
{
    calls_abandon();
    volume_images_release(NULL, 0);
    volumes_forget(engine, NULL);
}

/* One that is in use must stay within reach, to be restrained if the pool fills. */
static void *release_due(struct engine *engine, int64_t *ret_sleep)
{
    if (!volume_images_mounted())
        return NULL;
    char **wanted = xzalloc(sizeof(*wanted));
    calls_list_volumes(&wanted);
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link) {
        const json_t *mounts = isempty(sandbox->record.slot) ? NULL : sandbox->record.volumes;
        for (size_t i = 0; i < json_array_size(mounts); i++)
            strv_push(&wanted, xstrdup(json_get_string(json_array_get(mounts, i), "id")));
    }
    return wanted;
}

static int release_work(struct engine *engine, void *wanted, struct error *err)
{
    volume_images_release(wanted, IDLE_TIME);
    return 0;
}

static int64_t release_conclude(struct engine *engine, void *wanted, const struct error *err)
{
    strv_free(wanted);
    return IDLE_TIME;
}

const struct chore volume_chore = {IDLE_TIME, release_due, release_work, release_conclude};
