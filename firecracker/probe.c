/* A verdict, unless it is a timeout, holds until the host reboots or Firecracker or the kernel changes. Its file has
 * what it was about on the first line, and why it failed, if it did, on the second. */
#include "firecracker/probe.h"

#include <sys/file.h>

#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"
#include "firecracker/provenance.h"
#include "firecracker/release.h"
#include "firecracker/stock.h"
#include "firecracker/tap.h"
#include "firecracker/vm.h"

/* The pinned release, the guests' kernel and its arguments, and the check of a snapshot's CPU all assume it. */
#ifdef __x86_64__
#define BUILT_FOR_X86_64 true
#else
#define BUILT_FOR_X86_64 false
#endif

/* Spares the download and the kernel's build where they cannot help. An operator's kernel may be one for PVM. */
static int check_kvm(const struct firecracker_options *options, struct error *err)
{
    if (!BUILT_FOR_X86_64)
        return error_say(err, ENOTSUP, "alcove runs VMs only on x86-64");
    cleanup_close int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0)
        return error_set(err, errno, "cannot open /dev/kvm");
    const char *features = json_get_string(provenance_cpu(), "features");
    if (!options->kernel && !words_contain(features, "vmx") && !words_contain(features, "svm"))
        return error_say(err, ENOTSUP,
                         "/dev/kvm is there, but the CPU shows neither vmx nor svm, so no stock kernel boots on it: "
                         "turn on virtualisation in the firmware, or nested virtualisation if this host is a VM");
    return 0;
}

static int boot_in(struct vm_host *host, const struct firecracker_probe *probe, const char *name, struct error *err)
{
    cleanup_free char *envd = xasprintf("%s/envd", host->directory);
    char slot[17];
    struct guest_spec spec = {.slot = hex_random(slot, sizeof(slot)), .resources = {1, 256, 0, 256}};
    struct guest vm = {.jail = JAIL_NONE};
    cleanup_close int network = tap_make(0, err);
    int r = network < 0 ? network : tap_join(network, "lo", err);
    if (r >= 0)
        r = file_replace(envd, 0555, probe->envd, probe->envd_size, err);
    if (r >= 0)
        r = stock_open(host, envd, err);
    if (r >= 0)
        r = cgroups_find(&host->cgroups, name, err);
    if (r >= 0)
        r = cgroups_make_parent(&host->cgroups, GIB(1), err);
    if (r >= 0)
        r = jail_open(&vm.jail, host, slot, err);
    if (r >= 0)
        r = vm_start(&vm, &spec, err);
    jail_kill(&vm.jail);
    jail_close(&vm.jail);
    cgroups_purge(name, NULL);
    return r;
}

static int boot_once(const struct vm_host *found, const struct firecracker_probe *probe, struct error *err)
{
    /* One name for each cache, under a lock, so that the next probe clears away one that was killed. */
    struct stat st;
    cleanup_close int lock = open(probe->cache_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0 || fstat(lock, &st) < 0)
        return error_set(err, errno, "lock %s", probe->cache_dir);
    cleanup_free char *directory =
        xasprintf("%s/alcove-probe-%jx-%jx", probe->cache_dir, (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
    cgroups_purge(basename(directory), NULL);
    if (tree_remove(directory, NULL) < 0 || mkdir(directory, 0700) < 0)
        return error_set(err, errno, "make %s", directory);
    struct vm_host host = {
        .options = found->options, .release = found->release, .kernel = found->kernel, .directory = directory};
    log_info("booting a VM, to see whether this host can");
    int r = boot_in(&host, probe, basename(directory), err);
    cgroups_done(&host.cgroups);
    free(host.stock);
    tree_remove(directory, NULL);
    return r;
}

static char *describe_subject(const struct vm_host *host)
{
    cleanup_free char *boot = NULL, *program = xasprintf("%s/firecracker", host->release);
    struct stat st = {0};
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &boot, NULL);
    stat(program, &st);
    return xasprintf("%s %jx %jx %s %jd\n", boot ?: "", (intmax_t)st.st_size, (intmax_t)st.st_mtime,
                     host->kernel.digest, (intmax_t)host->options->boot_timeout_seconds);
}

static int find_verdict(const struct vm_host *host, const struct firecracker_probe *probe, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/firecracker.verdict", probe->cache_dir), *subject = describe_subject(host),
                      *text = NULL;
    const char *earlier = probe->anew || file_read(AT_FDCWD, path, &text, NULL) < 0 ? NULL : startswith(text, subject);
    if (earlier)
        return streq(earlier, "ok") ? 0 : error_say(err, ENOTSUP, "%s ('alcove doctor' tries again)", earlier);
    int r = boot_once(host, probe, err);
    cleanup_free char *verdict = xasprintf("%s%s\n", subject, r < 0 ? err->message : "ok");
    if (r == -ETIMEDOUT) /* The host may only have been busy. */
        unlink(path);
    else
        file_replace(path, 0644, verdict, strlen(verdict), NULL);
    return r;
}

int probe_host(struct vm_host *host, const struct firecracker_probe *probe, struct error *err)
{
    const struct firecracker_options *options = host->options = probe->options;
    int r = check_kvm(options, err);
    if (r >= 0)
        r = dir_make(probe->cache_dir, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = release_find(options->directory, probe->cache_dir, probe->obtain, &host->release, err);
    if (r >= 0 && !probe->obtain && !options->kernel && !kernel_cached(probe->cache_dir))
        r = error_say(err, ENOENT, "the guest kernel is not made yet, which the server's first start does");
    if (r >= 0)
        r = kernel_open(probe->cache_dir, options->kernel, options->initrd, &host->kernel, err);
    return r < 0 ? r : find_verdict(host, probe, err);
}
