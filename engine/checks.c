/* What the engine needs of the host, whichever the runtime. */
#include <sys/mount.h>

#include "common/command.h"
#include "common/file.h"
#include "engine/engine.h"

static int check_root(struct error *err)
{
    return geteuid() == 0 ? 0
                          : error_say(err, EPERM, "alcove mounts filesystems and makes cgroups, so it must be root");
}

/* Asking for it also loads its module. */
static int check_btrfs(struct error *err)
{
    cleanup_close int context = fsopen("btrfs", FSOPEN_CLOEXEC);
    return context < 0 ? error_set(err, errno, "cannot use btrfs") : 0;
}

static int check_loop(struct error *err)
{
    cleanup_close int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    return control < 0 ? error_set(err, errno, "cannot open /dev/loop-control") : 0;
}

static int check_tools(struct error *err)
{
    static const char *const tools[] = {"mkfs.btrfs", "mkfs.ext4"};
    for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
        if (!command_exists(tools[i]))
            return error_say(err, ENOENT, "%s is not installed", tools[i]);
    return 0;
}

const struct host_check engine_checks[] = {
    {"root", check_root, "run it with sudo"},
    {"btrfs", check_btrfs, "modprobe btrfs, or boot a kernel that has it; a container must be privileged"},
    {"loop devices", check_loop, "modprobe loop; a container must be privileged"},
    {"mkfs", check_tools, "apt-get install btrfs-progs e2fsprogs"},
    {0},
};
