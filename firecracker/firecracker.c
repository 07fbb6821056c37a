#include "firecracker/firecracker.h"

#include "common/command.h"
#include "common/file.h"
#include "common/log.h"
#include "egress/addresses.h"
#include "firecracker/base.h"
#include "firecracker/probe.h"
#include "firecracker/stock.h"
#include "firecracker/tap.h"
#include "firecracker/vm.h"

static struct vm_host host;

int firecracker_probe(const struct firecracker_probe *probe, struct error *err)
{
    return probe_host(&host, probe, err);
}

static int check_tools(struct error *err)
{
    return command_exists("resize2fs") && command_exists("tune2fs") ? 0
                                                                    : error_say(err, ENOENT, "they are not installed");
}

static const struct host_check checks[] = {
    {"resize2fs and tune2fs", check_tools, "apt-get install e2fsprogs"},
    {0},
};

static int firecracker_open(const struct runtime_options *options, struct error *err)
{
    host.directory = xstrdup(options->image_dir);
    int r = cgroups_find(&host.cgroups, options->server, err);
    if (r >= 0)
        r = cgroups_make_parent(&host.cgroups, options->memory_max, err);
    return r < 0 ? r : stock_open(&host, options->envd, err);
}

static void firecracker_close(void)
{
    cgroups_remove(&host.cgroups, "", NULL); /* Stays while it has guests. */
    cgroups_done(&host.cgroups);
    kernel_done(&host.kernel);
    free(host.release);
    free(host.directory);
    free(host.stock);
    host = (struct vm_host){0};
}

static int firecracker_prepare(const struct guest_spec *spec, struct error *err)
{
    return base_prepare(&host, spec, err);
}

static int firecracker_make_disk(const struct guest_spec *spec, struct error *err)
{
    int r = base_instantiate(&host, spec, err);
    return r < 0 ? r : DISK_FURNISHED;
}

static int firecracker_find_origin(const char *template_image, char **ret_path, struct error *err)
{
    return stock_find_template(&host, template_image, ret_path, err);
}

static void firecracker_release(struct guest *guest, bool discard)
{
    if (discard)
        jail_kill(&guest->jail);
    else if (guest->jail.pidfd >= 0 && jail_died(&guest->jail, 0))
        jail_explain(&guest->jail, &(struct error){0});
    jail_close(&guest->jail);
    free(guest);
}

static int hand_over(struct guest *guest, int result, bool discard, struct guest **ret)
{
    if (result < 0)
        firecracker_release(guest, discard);
    else
        *ret = guest;
    return result;
}

static int firecracker_start(const struct guest_spec *spec, struct guest **ret, struct error *err)
{
    struct guest *guest = xzalloc(sizeof(*guest));
    guest->memory_mib = spec->resources.memory_mib;
    int r = jail_open(&guest->jail, &host, spec->slot, err);
    if (r >= 0 && spec->memory)
        r = vm_stage_memory(&guest->jail, spec->memory, err);
    if (r >= 0)
        r = vm_start(guest, spec, err);
    if (r == -ENOEXEC && !spec->memory)
        base_discard(&host, spec);
    return hand_over(guest, r, true, ret);
}

static int firecracker_adopt(const struct guest_spec *spec, struct guest **ret, struct error *err)
{
    struct guest *guest = xzalloc(sizeof(*guest));
    *guest = (struct guest){.pause = VM_UNKNOWN, .memory_mib = spec->resources.memory_mib};
    int r = jail_open(&guest->jail, &host, spec->slot, err);
    if (r >= 0)
        r = jail_adopt(&guest->jail, err);
    if (r >= 0)
        r = spec->network.connect(spec->network.data, guest->jail.pidfd, err);
    struct error problem;
    if (r >= 0 && tap_join(guest->jail.pidfd, GUEST_DEVICE, &problem) < 0)
        log_error("slot %s has no network: %s", spec->slot, problem.message);
    return hand_over(guest, r, false, ret);
}

static int firecracker_resize(struct guest *guest, const struct resources *size, struct error *err)
{
    return cgroups_set_quota(&host.cgroups, guest->jail.slot, size->cpus, err);
}

static int firecracker_measure(const char *slot, struct usage *ret, struct error *err)
{
    return cgroups_measure(&host.cgroups, slot, ret, err);
}

static int firecracker_dial(struct guest *guest, struct error *err)
{
    return vm_dial(guest, err);
}

static int firecracker_exit_fd(const struct guest *guest)
{
    return guest->jail.pidfd;
}

static int firecracker_end(const char *slot, int64_t deadline, struct error *err)
{
    return jail_remove(&host, slot, deadline, err);
}

static int64_t firecracker_unwritten(void)
{
    return cgroups_dirty(&host.cgroups, "");
}

static int firecracker_list(char ***ret_slots, struct error *err)
{
    int r = cgroups_list(&host.cgroups, ret_slots, err);
    if (r >= 0)
        jail_list(&host, ret_slots);
    return r;
}

const struct runtime firecracker_runtime = {
    .name = "firecracker",
    .checks = checks,
    .own_kernel = true,
    .greeting_size = VSOCK_GREETING_SIZE,
    .open = firecracker_open,
    .close = firecracker_close,
    .prepare = firecracker_prepare,
    .make_disk = firecracker_make_disk,
    .start = firecracker_start,
    .adopt = firecracker_adopt,
    .freeze = vm_freeze,
    .save_memory = vm_save,
    .resize = firecracker_resize,
    .measure = firecracker_measure,
    .dial = firecracker_dial,
    .exit_fd = firecracker_exit_fd,
    .await_init = vm_await_init,
    .restrain_disk = vm_restrain,
    .release = firecracker_release,
    .end = firecracker_end,
    .unwritten = firecracker_unwritten,
    .list = firecracker_list,
    .find_brake = cgroups_find_brake,
    .doom = cgroups_doom,
    .purge = cgroups_purge, /* Jails go with the pool. */
    .find_origin = firecracker_find_origin,
};
