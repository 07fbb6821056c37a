#include "engine/disk/image.h"

#include <endian.h>
#include <fcntl.h>

#include "common/base.h"

#define INCOMPATIBLE_FEATURES_AT (1024 + 0x60)
#define NEEDS_RECOVERY 0x4 /* Set for as long as a filesystem with a journal is mounted. */

bool image_is_clean(const char *path)
{
    uint32_t features = 0;
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && pread(fd, &features, sizeof(features), INCOMPATIBLE_FEATURES_AT) == sizeof(features) &&
           features != 0 && !(le32toh(features) & NEEDS_RECOVERY);
}
