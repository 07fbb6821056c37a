/* envd starts as /init of the initramfs that templates/kernel/build.sh describes, and moves to the disk. Kernel threads
 * do not follow it there. So when the kernel wants a module it runs the initramfs's modprobe, which finds the
 * initramfs's modules, whatever the image has or lacks; and a memory snapshot holds them all. */
#include "envd/machine.h"

#include <inttypes.h>
#include <linux/filter.h>
#include <linux/random.h>
#include <linux/reboot.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <termios.h>
#include <time.h>

#include <linux/vm_sockets.h> /* After <sys/socket.h>, which it needs. */

#include "common/encoding.h"
#include "common/file.h"
#include "envd/machine_network.h"
#include "envd/machine_root.h"
#include "envd/protocol.h"

#define OPEN_FILES 65536
#define OPEN_FILES_MAX 1048576

static bool ours, probe;
static int random_device = -1;

bool machine_is_ours(void)
{
    return ours;
}

bool machine_is_probe(void)
{
    return probe;
}

/* This /proc stays behind, for modprobe. It also lets user namespaces mount their own, which the kernel allows only
 * while there is one with nothing mounted over any of its files. */
static int read_arguments(struct error *err)
{
    mkdir("/proc", 0555);
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_set(err, errno, "mount /proc");
    cleanup_free char *arguments = NULL;
    int r = file_read(AT_FDCWD, "/proc/cmdline", &arguments, err);
    if (r >= 0)
        probe = words_contain(arguments, ENVD_PROBE_ARGUMENT);
    return r;
}

static int load_modules(const char *directory, struct error *err)
{
    cleanup_strv char **names = NULL;
    if (access(directory, F_OK) < 0)
        return 0; /* The operator's kernel may have everything built in. */
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (char **name = names; r >= 0 && name && *name; name++) {
        cleanup_free char *path = xasprintf("%s/%s", directory, *name);
        cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
        /* ENODEV comes from one that is for another CPU, and has a generic twin. */
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV))
            r = error_set(err, errno, "load %s", path);
        unlink(path); /* It takes up memory. */
    }
    return r;
}

static int load_sandbox_modules(struct error *err)
{
    return load_modules("/boot/sandbox", err);
}

/* The kernel never picks pid 1 when memory runs out, but it panics if it finds nobody else. So what outlives a process,
 * which is System V segments here and each tmpfs in machine_root.c, must add up to less than all memory. */
static int set_limits(struct error *err)
{
    struct sysinfo system;
    if (sysinfo(&system) < 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_set(err, errno, "set resource limits");
    unsigned long pages = system.totalram * system.mem_unit / (unsigned long)getpagesize();
    int r = file_set(AT_FDCWD, "/proc/sys/kernel/shmall", err, "%lu", pages / 4);
    return r == -ENOENT ? 0 : r;
}

static int set_names(struct error *err)
{
    if (sethostname("sandbox", strlen("sandbox")) < 0 || setdomainname("", 0) < 0)
        return error_set(err, errno, "set the host name");
    return 0;
}

/* Now, because no resume should depend on what the workload has made of /dev. */
static int open_random_device(struct error *err)
{
    random_device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    return random_device < 0 ? error_set(err, errno, "open /dev/urandom") : 0;
}

/* Firecracker has no power switch, so the kernel would stop for good in a VM that seems to run. A restart does end it.
 * Every process inherits this filter. */
static int refuse_power_off(struct error *err)
{
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_reboot, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LINUX_REBOOT_CMD_POWER_OFF, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LINUX_REBOOT_CMD_HALT, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                &(struct sock_fprog){ARRAY_SIZE(program), program}) < 0 &&
        errno != ENOSYS && errno != EINVAL)
        return error_set(err, errno, "refuse power-offs");
    return 0;
}

/* Bound to no CID in particular, it outlasts the reset of the transport that follows a snapshot. */
static int listen_for_host(struct error *err)
{
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = ENVD_VSOCK_PORT};
    cleanup_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno, "listen on vsock");
    return take_fd(&fd);
}

int machine_boot(struct error *err)
{
    static int (*const sandbox_steps[])(struct error *) = {
        load_sandbox_modules, set_limits,         set_names,        machine_network_raise,
        machine_root_enter,   open_random_device, refuse_power_off,
    };
    ours = true;
    int r = read_arguments(err);
    if (r >= 0)
        r = load_modules("/boot/channel", err);
    for (size_t i = 0; r >= 0 && !probe && i < ARRAY_SIZE(sandbox_steps); i++)
        r = sandbox_steps[i](err);
    return r < 0 ? r : listen_for_host(err);
}

int machine_rejoin(struct error *err)
{
    ours = true;
    int r = open_random_device(err);
    return r < 0 ? r : listen_for_host(err);
}

/* To exit would end it too, but by a panic, whose report would bury ours. */
void machine_end(void)
{
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(1);
}

static int set_clock(int64_t time, struct error *err)
{
    if (clock_settime(CLOCK_REALTIME, &(struct timespec){time / 1000, time % 1000 * 1000000}) < 0)
        return error_set(err, errno, "set the clock");
    return 0;
}

/* What is only added to the pool would not reach the generator for up to a minute. */
static int reseed(const char *hex, struct error *err)
{
    size_t size = strlen(hex) / 2;
    cleanup_free struct rand_pool_info *seed = xzalloc(sizeof(*seed) + size);
    seed->entropy_count = (int)size * 8;
    seed->buf_size = (int)size;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)seed->buf)[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    if (ioctl(random_device, RNDADDENTROPY, seed) < 0 || ioctl(random_device, RNDRESEEDCRNG) < 0)
        return error_set(err, errno, "reseed the random generator");
    return 0;
}

int machine_refresh(const json_t *request, struct error *err)
{
    int64_t time = -1;
    const char *entropy = NULL;
    if (json_read_int(request, "time", 0, INT64_MAX, &time, err) < 0 ||
        json_read_string(request, "entropy", &entropy, err) < 0)
        return -EINVAL;
    if (entropy && (strlen(entropy) > (size_t)2 * ENVD_ENTROPY_MAX || !hex_valid(entropy, strlen(entropy) / 2 * 2)))
        return error_say(err, EINVAL, "entropy must be at most %d bytes, in hex", ENVD_ENTROPY_MAX);
    if (!ours)
        return 0;
    int r = time < 0 ? 0 : set_clock(time, err);
    return r < 0 || isempty(entropy) ? r : reseed(entropy, err);
}

/* ext4 keeps some blocks from all writers. Keeping all of them gives a clean ENOSPC. */
int machine_restrain(bool on, struct error *err)
{
    if (!ours)
        return 0;
    struct statfs st;
    if (statfs("/", &st) < 0)
        return error_set(err, errno, "measure the disk");
    uint64_t usual = MIN(st.f_blocks / 50, 4096);
    return file_set(AT_FDCWD, "/sys/fs/ext4/" MACHINE_DISK "/reserved_clusters", err, "%" PRIu64,
                    on ? st.f_blocks : usual);
}

/* Not sync(), which would wait for any FUSE server that the workload has mounted. */
int machine_sync(struct error *err)
{
    if (!ours)
        return 0;
    cleanup_close int root = open("/", O_RDONLY | O_CLOEXEC);
    return root < 0 || syncfs(root) < 0 ? error_set(err, errno, "sync the disk") : 0;
}
