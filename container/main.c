/* The spawner (spawner.h). Every container costs two copies of this process and their removal, so it is small and
 * static. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "container/seccomp.h"
#include "container/wire.h"

static struct launch_plan plan; /* What all launches share. */
static struct error unfit;      /* Why there can be none. */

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
    struct reply reply = {.error = unfit};
    int pidfd = unfit.code != 0 ? -1 : launch(&plan, &reply.error);
    send_message(fds[FD_REPLY], &reply, sizeof(reply), &pidfd, pidfd >= 0);
}

static int prepare(char **arguments, struct error *err)
{
    static struct cgroups cgroups;
    static struct criu criu;
    criu.command = arguments + 2;
    for (ssize_t size; (size = read(FEATURES_FD, buf_reserve(&criu.features, KIB(4)), KIB(4))) > 0;)
        criu.features.size += (size_t)size;
    close(FEATURES_FD);
    plan = (struct launch_plan){.cgroups = &cgroups, .criu = &criu, .stage = arguments[1]};
    int r = cgroups_find(&cgroups, arguments[0], err);
    return r < 0 ? r : seccomp_compile(&plan.filter, err);
}

int main(int argc, char **argv)
{
    if (argc < 3 || fcntl(REQUEST_FD, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("alcove starts this program by itself\n", stderr);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_NAME, "alcove-spawner");
    /* Guests become its children too, and need no other reaping. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_IGN);
    struct error err;
    if (prepare(argv + 1, &err) < 0)
        unfit = err;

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
    return EXIT_SUCCESS;
}
