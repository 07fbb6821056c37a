/* All that this writes is in /run, so the image stays as its author left it, and a unit in /etc still wins. */
#include "envd/machine_init.h"

#include "common/file.h"
#include "common/log.h"
#include "envd/machine.h"

#define SYSTEMD "/lib/systemd/systemd"
#define UNITS "/run/systemd/system"
#define WANTS UNITS "/basic.target.wants"
#define PROGRAM "/run/envd"

/* As when it is pid 1, nothing that it starts can end it, and its end is the VM's. It waits for no ordinary service,
 * since one that hangs would lock out those who could mend it. */
static const char unit[] = "[Unit]\n"
                           "Description=The sandbox's agent\n"
                           "DefaultDependencies=no\n"
                           "After=basic.target\n"
                           "IgnoreOnIsolate=yes\n"
                           "SuccessAction=reboot-force\n"
                           "FailureAction=reboot-force\n"
                           "[Service]\n"
                           "ExecStart=" PROGRAM " " ENVD_SERVICE_ARGUMENT "\n"
                           "StandardError=kmsg+console\n"
                           "Delegate=yes\n"
                           "TasksMax=infinity\n"
                           "LimitNOFILE=65536:1048576\n"
                           "LimitCORE=0\n"
                           "OOMScoreAdjust=-1000\n"
                           "OOMPolicy=continue\n"
                           "TimeoutStopSec=1\n";

/* These would wait for devices that no udev announces, undo what envd has set up, slow every boot for nothing, or work
 * unasked in an idle guest. */
static const char *const masked[] = {
    "getty.target",
    "serial-getty@.service",
    "systemd-firstboot.service",
    "systemd-networkd.service",
    "systemd-networkd.socket",
    "systemd-networkd-wait-online.service",
    "systemd-resolved.service",
    "systemd-timesyncd.service",
    "chrony.service",
    "chronyd.service",
    "rpcbind.service",
    "rpcbind.socket",
    "tmp.mount",
    "modprobe@.service",
    "dev-hugepages.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "ldconfig.service",
    "systemd-journal-catalog-update.service",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "dnf-makecache.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "systemd-tmpfiles-clean.timer",
};

int machine_init_prepare(struct error *err)
{
    if (!machine_is_ours() || getpid() != 1 || access(SYSTEMD, X_OK) < 0)
        return 0;
    int r = dir_make(WANTS, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = file_copy("/proc/self/exe", PROGRAM, err);
    if (r >= 0)
        r = file_write(AT_FDCWD, UNITS "/envd.service", 0644, unit, err);
    if (r >= 0 && (chmod(PROGRAM, 0755) < 0 || symlink("../envd.service", WANTS "/envd.service") < 0))
        r = error_set(err, errno, "enable envd.service");
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(masked); i++) {
        cleanup_free char *path = xasprintf(UNITS "/%s", masked[i]);
        if (symlink("/dev/null", path) < 0)
            r = error_set(err, errno, "mask %s", masked[i]);
    }
    return r < 0 ? r : 1;
}

void machine_init_exec(void)
{
    execl(SYSTEMD, SYSTEMD, "--show-status=no", (char *)NULL);
    log_error("cannot run " SYSTEMD ": %s", strerror(errno));
    machine_end();
}
