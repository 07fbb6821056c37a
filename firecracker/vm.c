/* A restored VM maps its snapshot's memory file privately, by a hard link, so all VMs from one snapshot share its
 * pages. To save, Firecracker writes the pages that have changed over LATEST, which began as a reflink of that file,
 * and the snapshot gets a reflink of LATEST. So every snapshot is whole and stands alone, yet costs only what has
 * changed. */
#include "firecracker/vm.h"

#include <inttypes.h>
#include <linux/fs.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/worker.h"
#include "egress/addresses.h"
#include "envd/protocol.h"
#include "firecracker/api.h"
#include "firecracker/exports.h"
#include "firecracker/provenance.h"
#include "firecracker/stock.h"
#include "firecracker/tap.h"

#define STATE "state.bin"
#define LATEST "latest.img"
#define LATEST_STATE "latest.bin"
#define LATEST_IS_BAD "failed" /* Beside the root, as is our own link to the memory file. */
#define STATE_MAX MIB(16)
#define GUEST_CID 3
#define INIT_PATIENCE 3   /* Times that for a boot. */
#define PROMPT SECONDS(1) /* A guest that is slower to listen holds up nobody else's work. */
#define VCPUS_MAX 32
#define KERNEL_THREADS 128
#define RESTRAINED_WRITES_MAX MIB(64)
#define UNFINISHED_SAVE_TIMEOUT SECONDS(600)

static char *beside_root(const struct jail *jail, const char *name)
{
    return xasprintf("%s/%s", jail->path, name);
}

static int64_t boot_deadline(const struct jail *jail)
{
    return clock_monotonic() + SECONDS(jail->host->options->boot_timeout_seconds);
}

int vm_stage_memory(const struct jail *jail, const char *directory, struct error *err)
{
    cleanup_json json_t *made_with = NULL;
    int r = provenance_read(directory, &made_with, err);
    if (r >= 0)
        r = provenance_check_cpu(json_object_get(made_with, "cpu"), provenance_cpu(), err);
    const char *const names[] = {SNAPSHOT_MEMORY, STATE, PROVENANCE_FILE};
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(names); i++) {
        cleanup_free char *source = xasprintf("%s/%s", directory, names[i]), *ours = beside_root(jail, names[i]);
        r = link(source, ours) < 0 ? error_set(err, errno, "link %s", source)
                                   : jail_link(jail, source, names[i], false, err);
    }
    return r;
}

int vm_dial(const struct guest *vm, struct error *err)
{
    char request[32];
    int size = snprintf(request, sizeof(request), "CONNECT %d\n", ENVD_VSOCK_PORT);
    cleanup_close int fd = jail_connect(&vm->jail, JAIL_VSOCK, err);
    if (fd >= 0 && send(fd, request, (size_t)size, MSG_NOSIGNAL) != size)
        return error_set(err, errno, "connect to envd");
    return take_fd(&fd);
}

/* A connection is refused until envd listens, and after a snapshot until the guest has reset its vsock. One that is
 * made before the guest has the device at all is never answered. */
static int await_envd(const struct guest *vm, int64_t seconds, struct error *err)
{
    int64_t deadline = clock_monotonic() + SECONDS(seconds), prompt_until = clock_monotonic() + PROMPT;
    for (int64_t attempt = 0; clock_left(deadline) > 0; attempt++) {
        char greeting[VSOCK_GREETING_SIZE];
        cleanup_close int fd = vm_dial(vm, NULL);
        struct pollfd waits[] = {{fd, POLLIN, 0}, {vm->jail.pidfd, POLLIN, 0}};
        if (fd >= 0 && poll(waits, ARRAY_SIZE(waits), MIN(clock_left(deadline), SECONDS(2))) > 0 &&
            recv(fd, greeting, sizeof(greeting), 0) == sizeof(greeting) && greeting[sizeof(greeting) - 1] == '\n')
            return 0;
        if (jail_died(&vm->jail, (int)MIN(1 + attempt / 8, 50)))
            return error_say(err, EIO, "the VM ended before its envd was up");
        if (clock_left(prompt_until) == 0)
            workers_stand_aside();
    }
    return error_say(err, ETIMEDOUT,
                     "the VM's envd was not up within %" PRId64 " seconds (firecracker.boot_timeout_seconds)", seconds);
}

int vm_await_init(struct guest *vm, struct error *err)
{
    int r = await_envd(vm, INIT_PATIENCE * vm->jail.host->options->boot_timeout_seconds, err);
    if (r < 0)
        jail_explain(&vm->jail, err);
    return r < 0 ? error_wrap(err, r, "start systemd") : 0;
}

/* A size of 0 means no limit. */
static json_t *bucket(int64_t per_second)
{
    return json_pack("{s:I, s:i}", "size", (json_int_t)per_second, "refill_time", 1000);
}

static json_t *disk_request(const struct firecracker_options *options)
{
    return json_pack("{s:s, s:{s:o, s:o}}", "drive_id", "root", "rate_limiter", "bandwidth",
                     bucket(MIB(options->disk_mib_per_second)), "ops", bucket(options->disk_operations_per_second));
}

static json_t *network_request(const struct firecracker_options *options)
{
    int64_t rate = MIB(options->network_mib_per_second);
    return json_pack("{s:s, s:{s:o}, s:{s:o}}", "iface_id", "eth0", "rx_rate_limiter", "bandwidth", bucket(rate),
                     "tx_rate_limiter", "bandwidth", bucket(rate));
}

static json_t *limits_of(const struct firecracker_options *options)
{
    return json_pack("[o, o]", disk_request(options), network_request(options));
}

static json_t *with(json_t *object, json_t *more)
{
    json_object_update_new(object, more);
    return object;
}

struct request {
    const char *path; /* NULL to leave it out. */
    json_t *body;
};

/* Takes every body. */
static int send_all(const struct jail *jail, const char *method, struct request *requests, size_t count,
                    struct error *err)
{
    int r = 0;
    for (size_t i = 0; i < count; i++) {
        if (r >= 0 && requests[i].path)
            r = api_call(jail, method, requests[i].path, TAKE(requests[i].body), NULL, boot_deadline(jail), err);
        json_decref(requests[i].body);
    }
    return r;
}

static int boot(const struct guest *vm, const struct guest_spec *spec, struct error *err)
{
    const struct firecracker_options *options = vm->jail.host->options;
    const struct resources *size = &spec->resources;
    cleanup_free char *arguments =
        xasprintf(KERNEL_ARGUMENTS " sysctl.kernel.threads-max=%" PRId64 "%s",
                  size->processes + KERNEL_THREADS + 8 * size->cpus, spec->disk ? "" : " " ENVD_PROBE_ARGUMENT);
    struct request requests[] = {
        {"/machine-config", json_pack("{s:I, s:I, s:b}", "vcpu_count", (json_int_t)size->cpus, "mem_size_mib",
                                      (json_int_t)size->memory_mib, "track_dirty_pages", true)},
        {"/boot-source", json_pack("{s:s, s:s, s:s}", "kernel_image_path", STOCK_KERNEL, "initrd_path", STOCK_INITRD,
                                   "boot_args", arguments)},
        /* The default cache type drops the guest's flushes. */
        {spec->disk ? "/drives/root" : NULL,
         with(disk_request(options), json_pack("{s:s, s:b, s:b, s:s}", "path_on_host", JAIL_DISK, "is_root_device",
                                               false, "is_read_only", false, "cache_type", "Writeback"))},
        {spec->disk ? "/network-interfaces/eth0" : NULL,
         with(network_request(options),
              json_pack("{s:s, s:s, s:i}", "host_dev_name", TAP_DEVICE, "guest_mac", GUEST_MAC_TEXT, "mtu", LINK_MTU))},
        {"/vsock", json_pack("{s:i, s:s}", "guest_cid", GUEST_CID, "uds_path", JAIL_VSOCK)},
        {"/balloon",
         json_pack("{s:i, s:b, s:b}", "amount_mib", 0, "deflate_on_oom", true, "free_page_reporting", true)},
        {"/entropy", json_object()},
        {"/actions", json_pack("{s:s}", "action_type", "InstanceStart")},
    };
    return send_all(&vm->jail, "PUT", requests, ARRAY_SIZE(requests), err);
}

/* The rate limits are part of the saved state, and the operator may have changed them since. */
static int restore(const struct guest *vm, const json_t *made_with, struct error *err)
{
    const struct jail *jail = &vm->jail;
    json_t *load = json_pack("{s:s, s:{s:s, s:s}, s:b, s:b}", "snapshot_path", STATE, "mem_backend", "backend_type",
                             "File", "backend_path", SNAPSHOT_MEMORY, "track_dirty_pages", true, "resume_vm", true);
    int r = api_call(jail, "PUT", "/snapshot/load", load, NULL, boot_deadline(jail), err);
    if (r < 0)
        return error_wrap(err, r == -ETIMEDOUT ? r : -ENOEXEC, "its memory, saved by Firecracker %.20s, does not load",
                          json_get_string(made_with, "firecracker") ?: "?");
    cleanup_json json_t *limits = limits_of(jail->host->options);
    if (json_equal(limits, json_object_get(made_with, "limits")))
        return 0;
    struct request requests[] = {
        {"/drives/root", disk_request(jail->host->options)},
        {"/network-interfaces/eth0", network_request(jail->host->options)},
    };
    return send_all(jail, "PATCH", requests, ARRAY_SIZE(requests), err);
}

static int stage_boot(const struct jail *jail, struct error *err)
{
    cleanup_free char *kernel = xasprintf("%s/" STOCK_KERNEL, jail->host->stock),
                      *initrd = xasprintf("%s/" STOCK_INITRD, jail->host->stock);
    int r = jail_link(jail, kernel, STOCK_KERNEL, false, err);
    return r < 0 ? r : jail_link(jail, initrd, STOCK_INITRD, false, err);
}

static int launch(struct guest *vm, const struct guest_spec *spec, struct error *err)
{
    cleanup_free char *program = xasprintf("%s/" STOCK_PROGRAM, vm->jail.host->stock);
    cleanup_close int network = tap_make(vm->jail.id, err);
    int r = network < 0 ? network : jail_start(&vm->jail, program, network, &spec->resources, err);
    /* While the jailer does its part. */
    if (r >= 0 && spec->network.connect && (r = spec->network.connect(spec->network.data, network, err)) >= 0)
        r = tap_join(network, GUEST_DEVICE, err);
    return r < 0 ? r : exports_start(&vm->jail, spec, err);
}

int vm_start(struct guest *vm, const struct guest_spec *spec, struct error *err)
{
    if (spec->resources.cpus > VCPUS_MAX)
        return error_say(err, EINVAL, "a VM can have at most %d CPUs", VCPUS_MAX);
    cleanup_json json_t *made_with = NULL;
    int r = jail_has(&vm->jail, STATE) ? provenance_read(vm->jail.path, &made_with, err) : stage_boot(&vm->jail, err);
    if (r >= 0 && spec->disk)
        r = jail_link(&vm->jail, spec->disk, JAIL_DISK, true, err);
    if (r >= 0)
        r = launch(vm, spec, err);
    if (r < 0)
        return r;
    r = made_with ? restore(vm, made_with, err) : boot(vm, spec, err);
    if (r >= 0)
        r = await_envd(vm, vm->jail.host->options->boot_timeout_seconds, err);
    if (r < 0)
        jail_explain(&vm->jail, err);
    return r;
}

static int set_state(const struct guest *vm, const char *state, int64_t deadline, struct error *err)
{
    return api_call(&vm->jail, "PATCH", "/vm", json_pack("{s:s}", "state", state), NULL, deadline, err);
}

/* A VM that booted starts with none, which Firecracker takes for all zeroes. */
static int begin_latest(const struct jail *jail, struct error *err)
{
    cleanup_free char *path = beside_root(jail, SNAPSHOT_MEMORY), *temporary = beside_root(jail, LATEST);
    if (jail_has(jail, LATEST) || access(path, F_OK) < 0)
        return 0;
    unlink(temporary);
    int r = file_reflink(path, temporary, err);
    if (r >= 0 && (chown(temporary, jail->id, jail->id) < 0 || renameat(AT_FDCWD, temporary, jail->root, LATEST) < 0))
        return error_set(err, errno, "put %s into the jail", temporary);
    return r;
}

/* Whether or not it succeeds, this resets the guest's vsock, without which a resume would hang that. */
static int make_snapshot(struct guest *vm, const char *type, const char *memory, int64_t deadline, struct error *err)
{
    json_t *request =
        json_pack("{s:s, s:s, s:s}", "snapshot_type", type, "snapshot_path", LATEST_STATE, "mem_file_path", memory);
    vm->pause = VM_SAVED;
    return api_call(&vm->jail, "PUT", "/snapshot/create", request, NULL, deadline, err);
}

/* After a failure it is unknown what LATEST has, so the next snapshot is a full one. */
static int write_latest(struct guest *vm, int64_t deadline, struct error *err)
{
    cleanup_free char *bad = beside_root(&vm->jail, LATEST_IS_BAD);
    bool full = access(bad, F_OK) == 0;
    int r = full ? 0 : begin_latest(&vm->jail, err);
    if (r >= 0)
        r = file_write(AT_FDCWD, bad, 0600, "", err);
    /* As late as can be, since the guest runs until the next call. */
    if (r >= 0)
        r = jail_hold(&vm->jail, false, deadline, err);
    if (r < 0)
        return r;
    vm->pause = VM_UNKNOWN;
    r = set_state(vm, "Paused", MIN(deadline, boot_deadline(&vm->jail)), err);
    if (r >= 0)
        r = make_snapshot(vm, full ? "Full" : "Diff", LATEST, deadline, err);
    if (r >= 0)
        unlink(bad);
    else
        unlinkat(vm->jail.root, LATEST, 0);
    return r;
}

static int take_out(const struct jail *jail, const char *name, int64_t size_max, const char *directory, const char *as,
                    struct error *err)
{
    struct stat st;
    cleanup_close int fd = jail_read(jail, name, err);
    if (fd < 0)
        return fd;
    if (fstat(fd, &st) < 0 || st.st_size > size_max)
        return error_say(err, EIO, "Firecracker's %s is too large", name);
    cleanup_free char *source = xasprintf("/proc/self/fd/%d", fd), *path = xasprintf("%s/%s", directory, as);
    int r = file_reflink(source, path, err);
    return r >= 0 && chmod(path, 0444) < 0 ? error_set(err, errno, "%s", path) : r;
}

/* The kernel is the one that the VM first booted, however often it has been restored since. */
static int write_provenance(const struct jail *jail, const char *version, const char *directory, struct error *err)
{
    cleanup_json json_t *earlier = NULL;
    provenance_read(jail->path, &earlier, NULL);
    cleanup_json json_t *made_with =
        json_pack("{s:i, s:o, s:s, s:O, s:o}", "version", 1, "firecracker", json_text(version ?: "?"), "kernel",
                  json_get_string(earlier, "kernel") ?: jail->host->kernel.digest, "cpu", provenance_cpu(), "limits",
                  limits_of(jail->host->options));
    cleanup_buf struct buf text = {0};
    json_write(&text, made_with);
    cleanup_free char *path = xasprintf("%s/" PROVENANCE_FILE, directory);
    return file_write(AT_FDCWD, path, 0444, buf_string(&text), err);
}

int vm_save(struct guest *vm, const char *directory, int64_t deadline, struct error *err)
{
    cleanup_json json_t *about = NULL;
    int r = write_latest(vm, deadline, err);
    if (r >= 0)
        r = api_call(&vm->jail, "GET", "/", NULL, &about, deadline, err);
    int held = jail_hold(&vm->jail, true, boot_deadline(&vm->jail), r < 0 ? NULL : err);
    if (r < 0 || held < 0)
        return r < 0 ? r : held;
    r = take_out(&vm->jail, LATEST, MIB(vm->memory_mib), directory, SNAPSHOT_MEMORY, err);
    if (r >= 0)
        r = take_out(&vm->jail, LATEST_STATE, STATE_MAX, directory, STATE, err);
    return r < 0 ? r : write_provenance(&vm->jail, json_get_string(about, "vmm_version"), directory, err);
}

/* A server may have died between Firecracker's pause and its snapshot. One that is sure to fail, when it comes to the
 * memory, then does what is needed, and takes no room. */
static int find_pause(struct guest *vm, struct error *err)
{
    cleanup_json json_t *about = NULL;
    cleanup_free char *bad = beside_root(&vm->jail, LATEST_IS_BAD);
    /* Then its snapshot may still be under way, and to give up early would leave the VM paused. */
    int64_t deadline = boot_deadline(&vm->jail) + (access(bad, F_OK) == 0 ? UNFINISHED_SAVE_TIMEOUT : 0);
    int r = api_call(&vm->jail, "GET", "/", NULL, &about, deadline, err);
    if (r >= 0 && streq(json_get_string(about, "state"), "Paused"))
        make_snapshot(vm, "Diff", "/", deadline, NULL);
    else if (r >= 0)
        vm->pause = VM_RUNS;
    return r;
}

int vm_restrain(struct guest *vm, bool on, struct error *err)
{
    int64_t written = on ? jail_written(&vm->jail) : 0;
    if (!vm->restrained)
        vm->written_before = written;
    vm->restrained = on;
    bool hold = on && written - vm->written_before > RESTRAINED_WRITES_MAX, was_held = vm->held;
    vm->held = hold;
    if (hold && !was_held)
        log_warn("slot %s writes on though the pool is full, and is held still until there is room", vm->jail.slot);
    return hold || was_held ? jail_signal(&vm->jail, hold ? SIGSTOP : SIGCONT, err) : 0;
}

int vm_freeze(struct guest *vm, bool on, int64_t deadline, struct error *err)
{
    int r = jail_hold(&vm->jail, on, deadline, err);
    if (r >= 0 && !on && vm->pause == VM_UNKNOWN)
        r = find_pause(vm, err);
    if (r < 0 || on || vm->pause == VM_RUNS)
        return r;
    r = set_state(vm, "Resumed", boot_deadline(&vm->jail), err);
    if (r < 0)
        return r;
    vm->pause = VM_RUNS;
    await_envd(vm, 10, NULL); /* A guest that does not answer runs all the same. */
    return 0;
}
