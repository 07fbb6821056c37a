#include "engine/image/room.h"

#include <sys/statvfs.h>

#define RESERVE GIB(1)

int room_check(int fd, int64_t bytes, struct error *err)
{
    struct statvfs st;
    if (fstatvfs(fd, &st) == 0 && (int64_t)(st.f_bavail * st.f_frsize) - bytes < RESERVE)
        return error_say(err, ENOSPC, "the server's disk has no room for it");
    return 0;
}
