#include "egress/supervisor.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "common/command.h"
#include "common/file.h"
#include "common/libraries.h"
#include "common/log.h"
#include "common/netlink.h"
#include "egress/wire.h"

#define PATIENCE_SECONDS 10
#define QUERY_PATIENCE_SECONDS 1
#define ANSWER_MAX KIB(4)
#define COMPLAINT_MAX KIB(16)

int supervisor_dial(int hub, struct error *err)
{
    cleanup_close int fd = netns_socket(hub, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, err);
    if (fd < 0)
        return fd;
    struct sockaddr_un address;
    socklen_t size = abstract_address(WIRE_SOCKET, &address);
    return connect(fd, (struct sockaddr *)&address, size) < 0 ? error_set(err, errno, "reach the gateway")
                                                              : take_fd(&fd);
}

static int open_control(struct supervisor *supervisor, time_t seconds, struct error *err)
{
    int fd = supervisor->control = supervisor_dial(supervisor->hub, err);
    struct timeval patience = {seconds, 0};
    if (fd >= 0 &&
        (fcntl(fd, F_SETFL, 0) < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
         setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0))
        return error_set(err, errno, "reach the gateway");
    return MIN(fd, 0);
}

/* The pid is that of whoever listens. While the connection stands, that process lives, so the pid is still its own. */
bool supervisor_adopt(struct supervisor *supervisor)
{
    struct ucred peer;
    if (open_control(supervisor, PATIENCE_SECONDS, NULL) >= 0 &&
        getsockopt(supervisor->control, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        peer.pid > 1)
        supervisor->pidfd = pidfd_open(peer.pid, 0);
    if (supervisor->pidfd >= 0 && poll(&(struct pollfd){supervisor->control, POLLRDHUP, 0}, 1, 0) == 0)
        return true;
    supervisor_release(supervisor);
    return false;
}

void supervisor_release(struct supervisor *supervisor)
{
    close_fd(&supervisor->control);
    close_fd(&supervisor->pidfd);
    close_fd(&supervisor->complaints);
}

/* What it wrote to stderr, which it does only on its way out. */
static char *last_words(const struct supervisor *supervisor)
{
    char *text = xzalloc(COMPLAINT_MAX);
    ssize_t size = supervisor->complaints < 0 ? 0 : recv(supervisor->complaints, text, COMPLAINT_MAX - 1, MSG_DONTWAIT);
    if (size > 0 && text[size - 1] == '\n')
        text[size - 1] = '\0';
    return text;
}

void supervisor_kill(struct supervisor *supervisor)
{
    if (supervisor->pidfd >= 0) {
        pidfd_send_signal(supervisor->pidfd, SIGKILL, NULL, 0);
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){supervisor->pidfd, POLLIN, 0}, 1, SECONDS(PATIENCE_SECONDS)));
        waitid(P_PIDFD, (id_t)supervisor->pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
    }
    cleanup_free char *text = last_words(supervisor);
    for (char *rest = text, *line; !isempty(rest) && (line = strsep(&rest, "\n"));)
        log_error("the gateway said: %s", line);
    supervisor_release(supervisor);
}

/* It keeps nothing of the server's: not its terminal, its output or the secrets in its environment. */
static _Noreturn void become_gateway(int program, int hub, int complaints, const char *digest, char *libraries)
{
    setsid();
    signals_reset();
    program = fcntl(program, F_DUPFD_CLOEXEC, GATEWAY_HUB_FD + 1);
    hub = fcntl(hub, F_DUPFD_CLOEXEC, GATEWAY_HUB_FD + 1);
    dup2(complaints, STDERR_FILENO);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(hub, GATEWAY_HUB_FD);
    close_range(GATEWAY_HUB_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fexecve(program, (char *[]){"alcove-gateway", (char *)digest, NULL}, (char *[]){libraries, NULL});
    dprintf(STDERR_FILENO, "cannot run it: %s\n", strerrordesc_np(errno));
    _exit(127);
}

/* It says that it is ready with one NUL on stderr. */
int supervisor_start(struct supervisor *supervisor, const struct gateway_program *program, struct error *err)
{
    supervisor_kill(supervisor);
    cleanup_close int image = program_load("alcove-gateway", program->image, program->size, err);
    if (image < 0)
        return image;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "start the gateway");
    supervisor->complaints = ends[0];
    cleanup_free char *libraries = libraries_variable();
    pid_t pid = fork();
    if (pid == 0)
        become_gateway(image, supervisor->hub, ends[1], program->digest, libraries);
    supervisor->pidfd = pid < 0 ? -1 : pidfd_open(pid, 0);
    close_fd(&ends[1]);
    if (supervisor->pidfd < 0)
        return error_set(err, errno, "start the gateway");

    struct pollfd waits[] = {{supervisor->complaints, POLLIN, 0}, {supervisor->pidfd, POLLIN, 0}};
    char first = 1;
    if (TEMP_FAILURE_RETRY(poll(waits, ARRAY_SIZE(waits), SECONDS(PATIENCE_SECONDS))) > 0)
        recv(supervisor->complaints, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    cleanup_free char *text = last_words(supervisor);
    if (first != '\0')
        return error_say(err, EIO, "the gateway did not start: %s", isempty(text) ? "it said nothing" : text);
    return open_control(supervisor, PATIENCE_SECONDS, err);
}

static int converse(int fd, struct buf *line)
{
    for (ssize_t size; line->size > 0; buf_consume(line, (size_t)size))
        if ((size = TEMP_FAILURE_RETRY(send(fd, buf_data(line), line->size, MSG_NOSIGNAL))) < 0)
            return -errno;
    while (line->size == 0 || buf_data(line)[line->size - 1] != '\n') {
        ssize_t size = TEMP_FAILURE_RETRY(recv(fd, buf_reserve(line, ANSWER_MAX), ANSWER_MAX, 0));
        if (size <= 0 || (line->size += (size_t)size) > ANSWER_MAX)
            return size < 0 ? -errno : -ECONNRESET;
    }
    return 0;
}

int supervisor_call(struct supervisor *supervisor, const json_t *request, json_t **ret_answer, struct error *err)
{
    cleanup_buf struct buf line = {0};
    json_write(&line, request);
    buf_puts(&line, "\n");
    int r = supervisor->control < 0 ? -ENOTCONN : converse(supervisor->control, &line);
    if (r < 0) {
        close_fd(&supervisor->control); /* A late answer would be taken for the next one. */
        return error_set(err, r == -EAGAIN ? ETIMEDOUT : r, "talk to the gateway");
    }
    cleanup_json json_t *answer = json_loadb(buf_data(&line), line.size, 0, NULL);
    if (json_get_string(answer, "error"))
        return error_say(err, EINVAL, "the gateway refuses: %s", json_get_string(answer, "error"));
    if (ret_answer)
        *ret_answer = TAKE(answer);
    return 0;
}

int supervisor_query(int hub, const json_t *request, json_t **ret_answer, struct error *err)
{
    struct supervisor own = SUPERVISOR_NONE(hub);
    int r = open_control(&own, QUERY_PATIENCE_SECONDS, err);
    if (r >= 0)
        r = supervisor_call(&own, request, ret_answer, err);
    close_fd(&own.control);
    return r;
}
