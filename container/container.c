#include "container/container.h"

#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "cgroup/cgroup.h"
#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "container/blanks.h"
#include "container/checks.h"
#include "container/init.h"
#include "container/layers.h"
#include "container/memory.h"
#include "container/seccomp.h"
#include "container/spawner.h"
#include "container/volumes.h"

#define DIRTY_WORTH_DROPPING MIB(32)
#define FURNISH_TIMEOUT SECONDS(30)

struct guest {
    char *slot;
    int pidfd; /* Of its pid 1. */
    struct disk disk;
};

static struct cgroups cgroups;
static struct criu criu;
static int host_network = -1;

static int container_enable_memory(const char *tool, const char *cache_dir, bool obtain, struct error *err)
{
    return criu_find(&criu, tool, cache_dir, obtain, err);
}

static int container_open(const struct runtime_options *options, struct error *err)
{
    host_network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (host_network < 0)
        return error_set(err, errno, "open the network namespace");
    int r = cgroups_find(&cgroups, options->server, err);
    if (r >= 0)
        r = cgroups_make_parent(&cgroups, options->memory_max, err);
    blanks_open(options->image_dir);
    if (r >= 0)
        r = layers_open(err);
    return r < 0 ? r : spawner_open(&cgroups, &criu, options->state_dir, err);
}

static void container_close(void)
{
    spawner_close();
    layers_close();
    blanks_close();
    criu_done(&criu);
    cgroups_remove(&cgroups, "", NULL); /* Stays while it has guests. */
    cgroups_done(&cgroups);
    close_fd(&host_network);
}

static struct guest *guest_new(const char *slot)
{
    struct guest *guest = xzalloc(sizeof(*guest));
    guest->slot = xstrdup(slot);
    guest->pidfd = guest->disk.mount = -1;
    return guest;
}

static void container_release(struct guest *guest, bool discard)
{
    if (discard && guest->pidfd >= 0)
        pidfd_send_signal(guest->pidfd, SIGKILL, NULL, 0);
    /* Unmounting writes out all that is dirty. Cutting the disk off avoids that, but makes the kernel log an alert. */
    if (discard && cgroups_dirty(&cgroups, guest->slot) > DIRTY_WORTH_DROPPING)
        disk_cut_off(&guest->disk);
    close_fd(&guest->disk.mount);
    close_fd(&guest->pidfd);
    free(guest->slot);
    free(guest);
}

static int hand_over(struct guest *guest, int result, bool discard, struct guest **ret)
{
    if (result < 0)
        container_release(guest, discard);
    else
        *ret = guest;
    return MIN(result, 0);
}

static int container_attach_disk(const struct guest_spec *spec, struct guest **ret, struct error *err)
{
    struct guest *guest = guest_new(spec->slot);
    return hand_over(guest, disk_attach(&guest->disk, spec->disk, err), true, ret);
}

static int container_start(const struct guest_spec *spec, struct guest **ret, struct error *err)
{
    int r = *ret ? 0 : container_attach_disk(spec, ret, err);
    if (r < 0)
        return r;
    struct guest *guest = TAKE(*ret);
    cleanup_close int lower = r = template_mount(spec->template_image, err);
    if (r >= 0)
        r = cgroups_make(&cgroups, spec->slot, &spec->resources, err);
    if (r >= 0)
        r = guest->pidfd = spawner_spawn(spec, lower, guest->disk.mount, err);
    if (r >= 0)
        r = volumes_attach(spec, guest->pidfd, err);
    return hand_over(guest, r, true, ret);
}

/* One guest is started, only for what that leaves on its disk. */
static int furnish_disk(const struct guest_spec *like, const char *path, struct error *err)
{
    char slot[17];
    struct guest_spec spec = *like;
    spec.slot = hex_random(slot, sizeof(slot));
    spec.disk = path;
    spec.deadline = clock_monotonic() + FURNISH_TIMEOUT;
    struct guest *guest = NULL;
    int r = container_start(&spec, &guest, err);
    if (r >= 0)
        r = spec.common.furnish(spec.common.data, guest, spec.deadline, err);
    if (r >= 0)
        r = disk_flush(&guest->disk, err);
    if (guest)
        container_release(guest, false);
    int ended = cgroups_end(&cgroups, slot, spec.deadline, r < 0 ? NULL : err);
    return r < 0 ? r : ended < 0 ? ended : disk_await_release(path, spec.deadline, err);
}

static int container_prepare(const struct guest_spec *spec, struct error *err)
{
    int r = blanks_prepare(spec, furnish_disk, err);
    return r < 0 ? error_wrap(err, r, "prepare the disk that sandboxes start from") : 0;
}

static int container_adopt(const struct guest_spec *spec, struct guest **ret, struct error *err)
{
    struct guest *guest = guest_new(spec->slot);
    int r = memory_await(&cgroups, spec->slot, spec->deadline, err);
    if (r >= 0)
        r = guest->pidfd = cgroups_find_init(&cgroups, spec->slot, err);
    if (r >= 0)
        r = disk_reopen(&guest->disk, spec->disk, err);
    if (r >= 0)
        r = spec->network.connect(spec->network.data, guest->pidfd, err);
    return hand_over(guest, r, false, ret);
}

static int container_freeze(struct guest *guest, bool on, int64_t deadline, struct error *err)
{
    return cgroups_freeze(&cgroups, guest->slot, on, deadline, err);
}

static int container_flush(struct guest *guest, struct error *err)
{
    return disk_flush(&guest->disk, err);
}

static int container_save_memory(struct guest *guest, const char *directory, int64_t deadline, struct error *err)
{
    return memory_save(&criu, &cgroups, guest->slot, guest->pidfd, directory, deadline, err);
}

static int container_resize(struct guest *guest, const struct resources *size, struct error *err)
{
    return cgroups_resize(&cgroups, guest->slot, size, err);
}

static int container_measure(const char *slot, struct usage *ret, struct error *err)
{
    return cgroups_measure(&cgroups, slot, ret, err);
}

/* envd's socket is abstract, so reaching it opens no path that the guest could have tampered with. A socket belongs
 * to the network namespace that its thread was in when it made it. */
static int container_dial(struct guest *guest, struct error *err)
{
    if (setns(guest->pidfd, CLONE_NEWNET) < 0)
        return error_set(err, errno, "enter the guest's network");
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int r = fd < 0 ? error_set(err, errno, "make a socket") : 0;
    if (setns(host_network, CLONE_NEWNET) < 0)
        abort(); /* This thread must do nothing more from inside a guest's network. */
    if (r < 0)
        return r;

    /* Closing a descriptor that a guest sent could block. Before Linux 6.16, seccomp.c sees to that. */
    setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int));
    if (connect(fd, (const struct sockaddr *)&envd_address, ENVD_ADDRESS_SIZE) < 0)
        return error_set(err, errno, "connect to envd");
    return take_fd(&fd);
}

static int container_exit_fd(const struct guest *guest)
{
    return guest->pidfd;
}

static int container_restrain_disk(struct guest *guest, bool on, struct error *err)
{
    return disk_restrain(&guest->disk, on, err);
}

static int container_end(const char *slot, int64_t deadline, struct error *err)
{
    return cgroups_end(&cgroups, slot, deadline, err);
}

static int64_t container_unwritten(void)
{
    return cgroups_dirty(&cgroups, "");
}

static int container_list(char ***ret_slots, struct error *err)
{
    return cgroups_list(&cgroups, ret_slots, err);
}

const struct runtime container_runtime = {
    .name = "container",
    .checks = container_checks,
    .enable_memory = container_enable_memory,
    .open = container_open,
    .close = container_close,
    .forget_template = template_forget,
    .prepare = container_prepare,
    .make_disk = blanks_copy,
    .attach_disk = container_attach_disk,
    .start = container_start,
    .adopt = container_adopt,
    .freeze = container_freeze,
    .flush = container_flush,
    .save_memory = container_save_memory,
    .resize = container_resize,
    .measure = container_measure,
    .dial = container_dial,
    .exit_fd = container_exit_fd,
    .restrain_disk = container_restrain_disk,
    .release = container_release,
    .end = container_end,
    .unwritten = container_unwritten,
    .list = container_list,
    .find_brake = cgroups_find_brake,
    .doom = cgroups_doom,
    .purge = cgroups_purge,
};
