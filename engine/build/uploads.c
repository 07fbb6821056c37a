/* Uploads are files named by tenant and hash. One that is being written has a suffix, and takes its name when it is
 * whole. Asking for one renews its time of change, by which it is collected. */
#include <sys/statvfs.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/build/internal.h"

#define KEPT_AT_LEAST SECONDS(24 * 3600) /* A build may be long in the queue. */
#define PART_KEPT SECONDS(3600)          /* One that a crash has cut short. */

struct upload {
    struct engine *engine;
    char *path, *temporary;
    int fd;
    struct buf part;
    bool last, busy, freed;
    struct error error;
    upload_callback *done;
    void *data;
};

char *upload_path(const struct engine *engine, const char *tenant, const char *hash)
{
    return xasprintf("%s/" DATA_UPLOADS "/%s-%s", engine->datadir.path, tenant, hash);
}

int64_t upload_max_size(const struct engine *engine)
{
    return MIB(engine->options.builds.max_upload_mib);
}

struct upload *upload_new(struct engine *engine, const char *tenant, const char *hash)
{
    struct upload *upload = xzalloc(sizeof(*upload));
    *upload = (struct upload){.engine = engine, .path = upload_path(engine, tenant, hash), .fd = -1};
    upload->temporary = xasprintf("%s.%s", upload->path, hex_random((char[SLOT_SIZE]){0}, SLOT_SIZE));
    return upload;
}

static void discard(void *data)
{
    struct upload *upload = data;
    if (upload->fd >= 0)
        unlink(upload->temporary);
    close_fd(&upload->fd);
}

static void destroy(void *data)
{
    struct upload *upload = data;
    buf_done(&upload->part);
    free(upload->path);
    free(upload->temporary);
    free(upload);
}

void upload_free(struct upload *upload)
{
    upload->freed = true;
    if (!upload->busy)
        workers_run(upload->engine->crews[CREW_SAVERS], discard, destroy, upload);
}

static void on_worked(void *data)
{
    struct upload *upload = data;
    upload->busy = false;
    if (upload->freed)
        upload_free(upload);
    else
        upload->done(upload->data, upload->error.code != 0 ? &upload->error : NULL);
}

static void submit(struct upload *upload, callback *work, upload_callback *done, void *data)
{
    upload->busy = true;
    upload->done = done;
    upload->data = data;
    workers_run(upload->engine->crews[CREW_SAVERS], work, on_worked, upload);
}

/* The database shares this filesystem, and must not be left without room. */
static int check_room(const char *directory, struct error *err)
{
    struct statvfs st;
    if (statvfs(directory, &st) == 0 && (int64_t)(st.f_bavail * st.f_frsize) < GIB(1))
        return error_say(err, ENOSPC, "the server's disk has no room for uploads");
    return 0;
}

static int write_part(struct upload *upload, struct error *err)
{
    cleanup_free char *directory = datadir_path(&upload->engine->datadir, DATA_UPLOADS);
    int r = upload->fd < 0 ? dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err) : 0;
    if (r >= 0)
        r = check_room(directory, err);
    if (r < 0)
        return r;
    if (upload->fd < 0)
        upload->fd = open(upload->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (upload->fd < 0 || write_all(upload->fd, buf_data(&upload->part), upload->part.size) < 0)
        return error_set(err, errno, "store the upload");
    return upload->last ? file_commit(upload->temporary, upload->path, err) : 0;
}

static void write_work(void *data)
{
    struct upload *upload = data;
    write_part(upload, &upload->error);
}

void upload_write(struct upload *upload, struct buf *part, bool last, upload_callback *done, void *data)
{
    struct buf spare = upload->part;
    upload->part = *part;
    *part = spare;
    buf_clear(part);
    upload->last = last;
    submit(upload, write_work, done, data);
}

struct look {
    char *path;
    struct error error;
    upload_callback *done;
    void *data;
};

static void look_work(void *data)
{
    struct look *look = data;
    if (utimensat(AT_FDCWD, look->path, NULL, 0) < 0)
        error_format(&look->error, ENOENT, false, "there is no such upload");
}

static void on_looked(void *data)
{
    cleanup_free struct look *look = data;
    free(look->path);
    look->done(look->data, look->error.code != 0 ? &look->error : NULL);
}

void upload_look_for(struct engine *engine, const char *tenant, const char *hash, upload_callback *done, void *data)
{
    struct look *look = xzalloc(sizeof(*look));
    *look = (struct look){.path = upload_path(engine, tenant, hash), .done = done, .data = data};
    workers_run(engine->crews[CREW_SAVERS], look_work, on_looked, look);
}

void uploads_collect(const struct engine *engine)
{
    cleanup_free char *directory = datadir_path(&engine->datadir, DATA_UPLOADS);
    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    cleanup_strv char **names = NULL;
    if (dir < 0 || dir_list(dir, ".", &names, NULL) < 0)
        return;
    int64_t whole_kept = MAX(SECONDS(engine->options.builds.cache_seconds), KEPT_AT_LEAST);
    struct stat st;
    for (char **name = names; *name; name++)
        if (fstatat(dir, *name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
            clock_wall() - SECONDS(st.st_mtime) > (strchr(*name, '.') ? PART_KEPT : whole_kept))
            unlinkat(dir, *name, 0);
}
