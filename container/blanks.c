#include "container/blanks.h"

#include <inttypes.h>
#include <pthread.h>

#include "common/ext4.h"
#include "common/file.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *directory;

void blanks_open(const char *path)
{
    directory = xstrdup(path);
}

void blanks_close(void)
{
    free(TAKE(directory));
}

static char *furnished_path(const struct guest_spec *spec)
{
    return xasprintf("%s/furnished/%.16s-%.16s-%.16s-%" PRId64 ".ext4", directory, basename(spec->template_image),
                     basename(spec->envd), spec->common.digest, spec->resources.disk_mib);
}

static int copy_blank(const char *path, int64_t size_mib, struct error *err)
{
    cleanup_free char *blank = xasprintf("%s/blank-%" PRId64 ".ext4", directory, size_mib);
    pthread_mutex_lock(&lock);
    int r = access(blank, F_OK) == 0 ? 0 : ext4_make(blank, size_mib, err);
    pthread_mutex_unlock(&lock);
    return r < 0 ? r : file_reflink(blank, path, err);
}

int blanks_prepare(const struct guest_spec *spec,
                   int (*furnish)(const struct guest_spec *spec, const char *path, struct error *err),
                   struct error *err)
{
    cleanup_free char *path = furnished_path(spec), *parent = xasprintf("%s/furnished", directory);
    cleanup_free char *temporary = xasprintf("%s/new", parent);
    if (access(path, F_OK) == 0)
        return 0;
    int r = tree_remove(parent, err);
    if (r >= 0)
        r = dir_make(parent, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = copy_blank(temporary, spec->resources.disk_mib, err);
    if (r >= 0)
        r = furnish(spec, temporary, err);
    if (r >= 0)
        r = file_commit(temporary, path, err);
    if (r < 0)
        unlink(temporary);
    return r;
}

int blanks_copy(const struct guest_spec *spec, struct error *err)
{
    cleanup_free char *furnished = furnished_path(spec);
    if (access(furnished, F_OK) < 0)
        return copy_blank(spec->disk, spec->resources.disk_mib, err);
    int r = file_reflink(furnished, spec->disk, err);
    return r < 0 ? r : DISK_FURNISHED;
}
