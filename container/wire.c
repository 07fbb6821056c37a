#include "container/wire.h"

#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_COUNT * sizeof(int))];
};

int send_message(int socket, const void *data, size_t size, const int *fds, size_t count)
{
    union rights rights = {.header = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){(void *)data, size},
        .msg_iovlen = 1,
        .msg_control = count > 0 ? &rights : NULL,
        .msg_controllen = count > 0 ? CMSG_SPACE(count * sizeof(int)) : 0,
    };
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int receive_message(int socket, void *data, size_t size, int fds[static FD_COUNT])
{
    union rights rights = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){data, size},
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof(rights),
    };
    memset(fds, -1, FD_COUNT * sizeof(int));
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (got != (ssize_t)size)
        return got < 0 ? -errno : -ECONNRESET;
    if (message.msg_controllen > 0)
        memcpy(fds, CMSG_DATA(&rights.header), MIN(rights.header.cmsg_len - CMSG_LEN(0), FD_COUNT * sizeof(int)));
    return 0;
}
