#include "container/spawner.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <uv.h>

#include "common/clock.h"
#include "common/command.h"
#include "container/launch.h"
#include "container/layers.h"
#include "container/seccomp.h"

#define REQUEST_FD 3

enum {
    FD_REPLY,
    FD_TEMPLATE,
    FD_DISK,
    FD_VOLUMES,
    FD_COUNT = FD_VOLUMES + GUEST_VOLUMES_MAX
};

struct request {
    char slot[64];
    char envd[PATH_MAX], memory[PATH_MAX];
    int64_t memory_mib, deadline;
    size_t volume_count;
    char volume_ids[GUEST_VOLUMES_MAX][VOLUME_ID_SIZE];
};

/* A launcher first asks for the link, and then gives its result. A pidfd comes with both. */
struct reply {
    bool wants_link, waits;
    struct error error;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct launch_plan plan; /* What all launches share. */
static pid_t helper = -1;
static int helper_socket = -1;

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_COUNT * sizeof(int))];
};

static int send_message(int socket, const void *data, size_t size, const int *fds, size_t count)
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

/* Descriptors that did not come are -1. */
static int receive_message(int socket, void *data, size_t size, int fds[static FD_COUNT])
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

static int ask_for_link(const struct launch_plan *launching, int pidfd, bool wait, struct error *err)
{
    int r = send_message(launching->server, &(struct reply){true, wait, {0}}, sizeof(struct reply), &pidfd, 1);
    if (r >= 0 && wait && TEMP_FAILURE_RETRY(recv(launching->server, &(char){0}, 1, 0)) != 1)
        r = -ECONNRESET;
    return r < 0 ? error_set(err, r, "ask the server for the link") : 0;
}

static void serve_request(const struct request *request, const int fds[static FD_COUNT])
{
    plan.slot = request->slot;
    plan.envd = request->envd;
    plan.memory = isempty(request->memory) ? NULL : request->memory;
    plan.memory_mib = request->memory_mib;
    plan.deadline = request->deadline;
    plan.template_mount = fds[FD_TEMPLATE];
    plan.disk_mount = fds[FD_DISK];
    plan.volume_count = request->volume_count;
    plan.volume_ids = request->volume_ids;
    plan.volume_mounts = fds + FD_VOLUMES;
    plan.connect = ask_for_link;
    plan.server = fds[FD_REPLY];
    struct reply reply = {0};
    int pidfd = launch(&plan, &reply.error);
    send_message(fds[FD_REPLY], &reply, sizeof(reply), &pidfd, pidfd >= 0);
}

static _Noreturn void helper_main(int socket)
{
    /* At every fork libuv closes a pipe of its own, whose numbers would by then be those of a request's descriptors. */
    uv_library_shutdown();
    /* It keeps nothing of the server's: not the lock on its data directory, nor its terminal or its output. */
    int null = open("/dev/null", O_RDWR);
    socket = fcntl(socket, F_DUPFD, REQUEST_FD + 1);
    for (int fd = 0; fd < REQUEST_FD; fd++)
        dup2(null, fd);
    dup3(socket, REQUEST_FD, O_CLOEXEC);
    close_range(REQUEST_FD + 1, ~0U, 0);
    setsid();
    prctl(PR_SET_NAME, "alcove-spawner");
    signals_reset();
    /* Guests become its children too, and need no other reaping. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_IGN);

    struct request request;
    for (int fds[FD_COUNT]; receive_message(REQUEST_FD, &request, sizeof(request), fds) == 0;) {
        if (fork() == 0) {
            close(REQUEST_FD);
            signal(SIGCHLD, SIG_DFL);
            serve_request(&request, fds);
            _exit(0);
        }
        for (size_t i = 0; i < FD_COUNT; i++)
            close_fd(&fds[i]);
    }
    _exit(0);
}

static void stop_helper(void)
{
    close_fd(&helper_socket);
    if (helper > 0) {
        kill(helper, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(helper, NULL, 0));
    }
    helper = -1;
}

static int start_helper(void)
{
    stop_helper();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    helper = fork();
    if (helper == 0)
        helper_main(ends[1]);
    int r = helper < 0 ? -errno : 0;
    close(ends[1]);
    helper_socket = ends[0];
    return r;
}

int spawner_open(const struct cgroups *cgroups, const struct criu *criu, const char *stage, struct error *err)
{
    plan = (struct launch_plan){.cgroups = cgroups, .criu = criu, .stage = xstrdup(stage)};
    int r = seccomp_compile(&plan.filter, err);
    if (r >= 0 && (r = start_helper()) < 0)
        return error_set(err, r, "start the spawner");
    return r;
}

void spawner_close(void)
{
    stop_helper();
    free(TAKE(plan.stage));
    free(TAKE(plan.filter.filter));
}

static int submit(const struct request *request, const int fds[static FD_COUNT])
{
    pthread_mutex_lock(&lock);
    int r = send_message(helper_socket, request, sizeof(*request), fds, FD_VOLUMES + request->volume_count);
    if ((r == -EPIPE || r == -ECONNRESET || r == -EBADF) && (r = start_helper()) >= 0)
        r = send_message(helper_socket, request, sizeof(*request), fds, FD_VOLUMES + request->volume_count);
    pthread_mutex_unlock(&lock);
    return r;
}

/* Returns the pidfd that comes with it. */
static int await_reply(int socket, int64_t deadline, struct reply *reply, struct error *err)
{
    int fds[FD_COUNT];
    int r = poll(&(struct pollfd){socket, POLLIN, 0}, 1, clock_left(deadline)) == 0
                ? -ETIMEDOUT
                : receive_message(socket, reply, sizeof(*reply), fds);
    if (r < 0)
        return error_set(err, r, "ask the spawner");
    if (reply->error.code != 0)
        return error_say(err, reply->error.code, "%s", reply->error.message);
    return fds[0] < 0 ? error_set(err, EMFILE, "receive the guest") : fds[0];
}

static int add_volumes(const struct guest_spec *spec, struct request *request, int *mounts, struct error *err)
{
    for (const struct guest_volume *volume = spec->volumes; volume < spec->volumes + spec->volume_count; volume++) {
        if (!volume->in_memory)
            continue;
        int mount = volume_mount(volume->device, err);
        if (mount < 0)
            return mount;
        TEXT_COPY(request->volume_ids[request->volume_count], volume->id);
        mounts[request->volume_count++] = mount;
    }
    return 0;
}

int spawner_spawn(const struct guest_spec *spec, int template_mount, int disk_mount, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "make a socket");
    cleanup_close int reply_socket = ends[0];

    struct request request = {.memory_mib = spec->resources.memory_mib, .deadline = spec->deadline};
    TEXT_COPY(request.slot, spec->slot);
    TEXT_COPY(request.envd, spec->envd);
    TEXT_COPY(request.memory, spec->memory);
    int fds[FD_COUNT] = {[FD_REPLY] = ends[1], [FD_TEMPLATE] = template_mount, [FD_DISK] = disk_mount};
    int r = add_volumes(spec, &request, fds + FD_VOLUMES, err);
    if (r >= 0 && (r = submit(&request, fds)) < 0)
        r = error_set(err, r, "ask the spawner");
    close(ends[1]);
    for (size_t i = 0; i < request.volume_count; i++)
        close(fds[FD_VOLUMES + i]);
    if (r < 0)
        return r;

    for (struct reply reply;;) {
        cleanup_close int pidfd = await_reply(reply_socket, spec->deadline, &reply, err);
        if (pidfd < 0 || !reply.wants_link)
            return take_fd(&pidfd);
        r = spec->network.connect(spec->network.data, pidfd, err);
        /* A guest that is gone already has a reason of its own, which the result will give. */
        if (r < 0 && (r != -ESRCH || reply.waits))
            return r;
        if (reply.waits)
            send(reply_socket, "", 1, MSG_NOSIGNAL);
    }
}
