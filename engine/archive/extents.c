#include "engine/archive/extents.h"

#include <linux/btrfs.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#define EXTENTS_MAX 257 /* One more than 1 MiB has blocks, so that a full list means a cut one. */

struct extent {
    uint64_t logical, physical, length;
};

struct layout {
    struct extent extents[EXTENTS_MAX];
    size_t count;
};

bool extents_comparable(int a, int b)
{
    struct btrfs_ioctl_fs_info_args one = {0}, two = {0};
    return ioctl(a, BTRFS_IOC_FS_INFO, &one) == 0 && ioctl(b, BTRFS_IOC_FS_INFO, &two) == 0 &&
           memcmp(one.fsid, two.fsid, sizeof(one.fsid)) == 0;
}

/* Joins neighbours, since two files may have cut the same blocks into different extents. */
static void layout_add(struct layout *layout, struct extent extent)
{
    struct extent *last = layout->count > 0 ? &layout->extents[layout->count - 1] : NULL;
    if (last && last->logical + last->length == extent.logical && last->physical + last->length == extent.physical)
        last->length += extent.length;
    else
        layout->extents[layout->count++] = extent;
}

static bool layout_read(int fd, uint64_t start, uint64_t end, struct layout *ret)
{
    cleanup_free struct fiemap *map = xzalloc(sizeof(*map) + EXTENTS_MAX * sizeof(struct fiemap_extent));
    map->fm_start = start;
    map->fm_length = end - start;
    map->fm_flags = FIEMAP_FLAG_SYNC; /* Until a write has left the cache, the map shows the blocks that it replaces. */
    map->fm_extent_count = EXTENTS_MAX;
    if (ioctl(fd, FS_IOC_FIEMAP, map) < 0 || map->fm_mapped_extents >= EXTENTS_MAX)
        return false;

    ret->count = 0;
    for (size_t i = 0; i < map->fm_mapped_extents; i++) {
        const struct fiemap_extent *extent = &map->fm_extents[i];
        /* With any other flag an address does not identify bytes. All parts of a compressed extent have the same. */
        if ((extent->fe_flags & ~(uint32_t)FIEMAP_EXTENT_LAST) != FIEMAP_EXTENT_SHARED)
            return false;
        uint64_t from = MAX(start, (uint64_t)extent->fe_logical);
        uint64_t to = MIN(end, (uint64_t)(extent->fe_logical + extent->fe_length));
        if (from < to)
            layout_add(ret, (struct extent){from, extent->fe_physical + (from - extent->fe_logical), to - from});
    }
    return ret->count > 0;
}

bool extents_shared(int a, int b, int64_t offset, int64_t length)
{
    struct layout one, two;
    uint64_t start = (uint64_t)offset, end = (uint64_t)(offset + length);
    return layout_read(a, start, end, &one) && layout_read(b, start, end, &two) && one.count == two.count &&
           memcmp(one.extents, two.extents, one.count * sizeof(struct extent)) == 0;
}
