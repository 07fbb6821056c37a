#include "common/ext4.h"

#include <inttypes.h>
#include <sys/mount.h>
#include <sys/statfs.h>

#include "common/command.h"
#include "common/file.h"

int ext4_make(const char *path, int64_t size_mib, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s.new", path);
    cleanup_close int fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, MIB(size_mib)) < 0)
        return error_set(err, errno, "create %s", temporary);
    /* No resize inode: its reserved blocks would be written all over the image, and every reflink would be slower. */
    int r = command_run(
        (const char *[]){"mkfs.ext4", "-q", "-b", "4096", "-I", "256", "-m", "0", "-O", "^resize_inode,sparse_super2",
                         "-E", "lazy_itable_init,lazy_journal_init,nodiscard,num_backup_sb=0", temporary, NULL},
        err);
    if (r >= 0)
        r = file_commit(temporary, path, err);
    if (r < 0)
        unlink(temporary);
    return r;
}

int ext4_mount(const char *device, const char *const *flags, unsigned attributes, struct error *err)
{
    cleanup_close int context = fsopen("ext4", FSOPEN_CLOEXEC);
    int r = context < 0 ? -1 : fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0);
    for (; r >= 0 && *flags; flags++)
        r = fsconfig(context, FSCONFIG_SET_FLAG, *flags, NULL, 0);
    if (r >= 0)
        r = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    if (r >= 0)
        r = fsmount(context, FSMOUNT_CLOEXEC, attributes);
    return r < 0 ? error_set(err, errno, "mount %s", device) : r;
}

/* ext4 keeps some blocks from all writers. Keeping all of them gives a clean ENOSPC. */
int ext4_restrain(int mount, const char *device, bool on, struct error *err)
{
    struct statfs st;
    if (fstatfs(mount, &st) < 0)
        return error_set(err, errno, "measure %s", device);
    char path[64];
    snprintf(path, sizeof(path), "/sys/fs/ext4/%s/reserved_clusters", device);
    uint64_t usual = MIN(st.f_blocks / 50, 4096);
    return file_set(AT_FDCWD, path, err, "%" PRIu64, on ? st.f_blocks : usual);
}
