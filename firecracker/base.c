#include "firecracker/base.h"

#include <inttypes.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"
#include "firecracker/provenance.h"
#include "firecracker/stock.h"
#include "firecracker/vm.h"

#define BASES_KEPT 8
#define BASE_DISK "disk.img"
#define SAVE_TIMEOUT SECONDS(600)

/* One is built at a time, which holds up only those who need a new one. None is removed while it is being used. */
static pthread_mutex_t build_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t use_lock = PTHREAD_RWLOCK_INITIALIZER;

static char *base_path(const struct vm_host *host, const struct guest_spec *spec)
{
    const struct resources *size = &spec->resources;
    return xasprintf("%s/bases/%.16s-%.16s-%" PRId64 "-%" PRId64 "-%" PRId64 "-%" PRId64, host->stock,
                     basename(spec->template_image), spec->common.digest, size->cpus, size->memory_mib, size->disk_mib,
                     size->processes);
}

/* A template is ours and has never been written by a guest, so the host's tools may read it. */
static int grow_template(const struct vm_host *host, const struct guest_spec *spec, const char *disk, struct error *err)
{
    cleanup_free char *origin = NULL;
    struct stat st;
    int r = stock_find_template(host, spec->template_image, &origin, err);
    if (r >= 0)
        r = file_reflink(origin, disk, err);
    if (r >= 0 && (stat(disk, &st) < 0 || truncate(disk, MAX(st.st_size, MIB(spec->resources.disk_mib))) < 0))
        r = error_set(err, errno, "grow %s", disk);
    if (r < 0)
        return r;
    if (MIB(spec->resources.disk_mib) < st.st_size + MIB(128))
        return error_say(err, EINVAL, "a VM's disk holds its template too, so sandbox.disk_mib must be at least %jd",
                         (intmax_t)(st.st_size >> 20) + 129);
    r = command_run((const char *[]){"resize2fs", "-f", disk, NULL}, err);
    return r < 0 ? r : command_run((const char *[]){"tune2fs", "-J", "size=32", disk, NULL}, err);
}

static int boot_and_save(const struct vm_host *host, const struct guest_spec *like, const char *directory,
                         struct error *err)
{
    char slot[17];
    cleanup_free char *disk = xasprintf("%s/" BASE_DISK, directory);
    struct guest_spec spec = {.slot = hex_random(slot, sizeof(slot)), .disk = disk, .resources = like->resources};
    struct guest vm = {.jail = JAIL_NONE, .memory_mib = like->resources.memory_mib};
    int r = grow_template(host, like, disk, err);
    if (r >= 0)
        r = jail_open(&vm.jail, host, slot, err);
    if (r >= 0)
        r = vm_start(&vm, &spec, err);
    if (r >= 0)
        r = like->common.furnish(like->common.data, &vm, clock_monotonic() + SAVE_TIMEOUT, err);
    if (r >= 0)
        r = vm_save(&vm, directory, clock_monotonic() + SAVE_TIMEOUT, err);
    jail_kill(&vm.jail);
    jail_close(&vm.jail);
    int removed = jail_remove(host, slot, clock_monotonic() + SAVE_TIMEOUT, r < 0 ? NULL : err);
    return r < 0 ? r : removed;
}

static int sync_files(const char *directory, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++) {
        cleanup_free char *path = xasprintf("%s/%s", directory, names[i]);
        r = file_sync(path, err);
    }
    return r;
}

static int build(const struct vm_host *host, const struct guest_spec *spec, const char *path, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s/new", host->stock), *parent = xasprintf("%s/bases", host->stock);
    log_info("booting the VM that sandboxes of %" PRId64 " CPUs and %" PRId64 " MiB start from", spec->resources.cpus,
             spec->resources.memory_mib);
    int r = tree_remove(temporary, err);
    if (r >= 0)
        r = dir_make(temporary, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = dir_make(parent, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = boot_and_save(host, spec, temporary, err);
    if (r >= 0)
        r = sync_files(temporary, err);
    pthread_rwlock_wrlock(&use_lock);
    if (r >= 0 && (r = tree_remove(path, err)) >= 0) {
        stock_trim(parent, BASES_KEPT - 1);
        r = file_commit(temporary, path, err);
    }
    pthread_rwlock_unlock(&use_lock);
    tree_remove(temporary, NULL);
    return r;
}

/* The data directory may have moved to another machine. */
static bool is_usable(const char *path)
{
    cleanup_json json_t *made_with = NULL;
    return provenance_read(path, &made_with, NULL) >= 0 &&
           provenance_check_cpu(json_object_get(made_with, "cpu"), provenance_cpu(), NULL) >= 0;
}

int base_prepare(const struct vm_host *host, const struct guest_spec *spec, struct error *err)
{
    cleanup_free char *path = base_path(host, spec);
    stock_touch(path);
    if (is_usable(path))
        return 0;
    pthread_mutex_lock(&build_lock);
    int r = is_usable(path) ? 0 : build(host, spec, path, err);
    pthread_mutex_unlock(&build_lock);
    return r < 0 ? error_wrap(err, r, "make the base snapshot") : 0;
}

int base_instantiate(const struct vm_host *host, const struct guest_spec *spec, struct error *err)
{
    cleanup_free char *path = base_path(host, spec), *disk = xasprintf("%s/" BASE_DISK, path);
    cleanup_jail struct jail jail = JAIL_NONE;
    int r = base_prepare(host, spec, err);
    if (r >= 0)
        r = jail_open(&jail, host, spec->slot, err);
    if (r < 0)
        return r;
    pthread_rwlock_rdlock(&use_lock);
    r = file_reflink(disk, spec->disk, err);
    if (r >= 0)
        r = vm_stage_memory(&jail, path, err);
    pthread_rwlock_unlock(&use_lock);
    return r;
}

void base_discard(const struct vm_host *host, const struct guest_spec *spec)
{
    cleanup_free char *path = base_path(host, spec), *record = xasprintf("%s/" PROVENANCE_FILE, path);
    unlink(record);
}
