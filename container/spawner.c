#include "container/spawner.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/embed.h"
#include "common/file.h"
#include "container/layers.h"
#include "container/wire.h"

EMBED_FILE(spawner_program, SPAWNER_PATH);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char **arguments;
static const struct buf *features;
static pid_t helper = -1;
static int helper_socket = -1;

/* It keeps nothing of the server's: not the lock on its data directory, nor its terminal or its output. */
static _Noreturn void become_helper(int program, int socket, int file, int failure)
{
    setsid();
    signals_reset();
    program = fcntl(program, F_DUPFD_CLOEXEC, FEATURES_FD + 1);
    socket = fcntl(socket, F_DUPFD_CLOEXEC, FEATURES_FD + 1);
    file = fcntl(file, F_DUPFD_CLOEXEC, FEATURES_FD + 1);
    failure = fcntl(failure, F_DUPFD_CLOEXEC, FEATURES_FD + 1);
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < REQUEST_FD; fd++)
        dup2(null, fd);
    dup2(socket, REQUEST_FD);
    dup2(file, FEATURES_FD);
    close_range(FEATURES_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fexecve(program, arguments, (char *[]){NULL});
    write_all(failure, &(int){errno}, sizeof(int));
    _exit(127);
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
    size_t size = (uintptr_t)spawner_program_end - (uintptr_t)spawner_program;
    cleanup_close int program = program_load("alcove-spawner", spawner_program, size, NULL);
    if (program < 0)
        return program;
    cleanup_close int file = memfd_create("features", MFD_CLOEXEC);
    int ends[2], report[2];
    if (file < 0 || pwrite(file, buf_data(features), features->size, 0) < 0 || pipe2(report, O_CLOEXEC) < 0)
        return -errno;
    cleanup_close int from_child = report[0], to_parent = report[1];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    helper = fork();
    if (helper == 0)
        become_helper(program, ends[1], file, to_parent);
    int code = helper < 0 ? errno : 0;
    close(ends[1]);
    close_fd(&to_parent);
    helper_socket = ends[0];
    return TEMP_FAILURE_RETRY(read(from_child, &code, sizeof(code))) < 0 ? -errno : -code;
}

int spawner_open(const struct cgroups *cgroups, const struct criu *criu, const char *stage, struct error *err)
{
    const char *const first[] = {"alcove-spawner", cgroups->server, stage};
    for (size_t i = 0; i < ARRAY_SIZE(first); i++)
        strv_push(&arguments, xstrdup(first[i]));
    for (char **word = criu->command; word && *word; word++)
        strv_push(&arguments, xstrdup(*word));
    features = &criu->features;
    int r = start_helper();
    return r < 0 ? error_set(err, r, "start the spawner") : 0;
}

void spawner_close(void)
{
    stop_helper();
    strv_free(TAKE(arguments));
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
        r = spec->network.connect ? spec->network.connect(spec->network.data, pidfd, err) : 0;
        /* A guest that is gone already has a reason of its own, which the result will give. */
        if (r < 0 && (r != -ESRCH || reply.waits))
            return r;
        if (reply.waits)
            send(reply_socket, "", 1, MSG_NOSIGNAL);
    }
}
