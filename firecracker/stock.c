#include "firecracker/stock.h"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "common/file.h"

#define TEMPLATES_KEPT 8

static pthread_mutex_t template_lock = PTHREAD_MUTEX_INITIALIZER;

void stock_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

void stock_trim(const char *directory, size_t keep)
{
    for (;;) {
        cleanup_strv char **names = NULL;
        cleanup_free char *oldest = NULL;
        int64_t oldest_at = INT64_MAX;
        if (dir_list(AT_FDCWD, directory, &names, NULL) < 0 || strv_length(names) <= keep)
            return;
        for (char **name = names; *name; name++) {
            struct stat st;
            cleanup_free char *path = xasprintf("%s/%s", directory, *name);
            if (lstat(path, &st) < 0 || st.st_mtim.tv_sec * 1000000000 + st.st_mtim.tv_nsec >= oldest_at)
                continue;
            oldest_at = st.st_mtim.tv_sec * 1000000000 + st.st_mtim.tv_nsec;
            free(oldest);
            oldest = TAKE(path);
        }
        if (!oldest || tree_remove(oldest, NULL) < 0)
            return;
    }
}

static int copy_into(const char *directory, const char *name, const char *source, mode_t mode, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    int r = file_copy(source, path, err);
    return r >= 0 && chmod(path, mode) < 0 ? error_set(err, errno, "%s", path) : r < 0 ? r : file_sync(path, err);
}

static int make_build(const struct vm_host *host, const char *parent, const char *path, const char *program,
                      const char *envd, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s/new", parent), *initrd = xasprintf("%s/" STOCK_INITRD, temporary);
    stock_trim(parent, 0);
    int r = dir_make(temporary, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = copy_into(temporary, STOCK_PROGRAM, program, 0555, err);
    if (r >= 0)
        r = copy_into(temporary, STOCK_KERNEL, host->kernel.image, 0444, err);
    if (r >= 0)
        r = kernel_write_initrd(&host->kernel, envd, initrd, err);
    if (r >= 0 && chmod(initrd, 0444) < 0)
        r = error_set(err, errno, "%s", initrd);
    if (r >= 0)
        r = file_sync(initrd, err);
    return r < 0 ? r : file_commit(temporary, path, err);
}

int stock_open(struct vm_host *host, const char *envd, struct error *err)
{
    struct stat st;
    cleanup_free char *program = xasprintf("%s/firecracker", host->release);
    if (stat(program, &st) < 0)
        return error_set(err, errno, "%s", program);
    cleanup_free char *parent = xasprintf("%s/stock", host->directory);
    struct utsname names; /* Firecracker does not promise that a base snapshot loads under another host kernel. */
    uname(&names);
    cleanup_free char *path = xasprintf("%s/%s-%jx-%jx-%.16s-%.16s", parent, names.release, (intmax_t)st.st_size,
                                        (intmax_t)st.st_mtime, host->kernel.digest, basename(envd));
    int r = access(path, F_OK) == 0 ? 0 : make_build(host, parent, path, program, envd, err);
    if (r >= 0)
        host->stock = TAKE(path);
    return r;
}

static int copy_template(const char *image, const char *directory, const char *path, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s.new", path),
                      *parent = xstrndup(directory, (size_t)(strrchr(directory, '/') - directory));
    int r = tree_remove(directory, err);
    stock_trim(parent, TEMPLATES_KEPT - 1);
    if (r >= 0)
        r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = file_copy(image, temporary, err);
    return r < 0 ? r : file_commit(temporary, path, err);
}

/* Each has a directory to mark as used, since the archive takes a file that is touched for one that has changed. */
int stock_find_template(const struct vm_host *host, const char *image, char **ret_path, struct error *err)
{
    cleanup_free char *directory = xasprintf("%s/templates/%s", host->directory, basename(image)),
                      *path = xasprintf("%s/image", directory);
    pthread_mutex_lock(&template_lock);
    int r = access(path, F_OK) == 0 ? 0 : copy_template(image, directory, path, err);
    stock_touch(directory);
    pthread_mutex_unlock(&template_lock);
    if (r >= 0)
        *ret_path = TAKE(path);
    return r;
}
