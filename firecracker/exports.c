#include "firecracker/exports.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/embed.h"
#include "common/file.h"
#include "common/libraries.h"
#include "envd/protocol.h"
#include "nfs/exporter.h"

EMBED_FILE(exporter_image, EXPORTER_PATH);

struct launch {
    int program, root, listener;
    char *variables[4];
};

/* Firecracker takes the guest's connections to a port to the socket whose name ends with that number. */
static int listen_for_guest(const struct jail *jail, uint32_t port, struct error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" JAIL_VSOCK "_%u", jail->root, port);
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        lchown(address.sun_path, jail->id, jail->id) < 0)
        return error_set(err, errno, "listen in the jail");
    return take_fd(&fd);
}

/* It is made an orphan, so that nobody has to remember to reap it. */
static void become_exporter(const void *data)
{
    const struct launch *launch = data;
    long pid = syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, 0);
    if (pid > 0)
        _exit(0);
    int program = fcntl(launch->program, F_DUPFD_CLOEXEC, EXPORTER_LISTENER + 1);
    int root = fcntl(launch->root, F_DUPFD_CLOEXEC, EXPORTER_LISTENER + 1);
    int listener = fcntl(launch->listener, F_DUPFD_CLOEXEC, EXPORTER_LISTENER + 1);
    if (pid == 0 && dup2(root, EXPORTER_ROOT) >= 0 && dup2(listener, EXPORTER_LISTENER) >= 0)
        fexecve(program, (char *[]){EXPORTER_NAME, NULL}, launch->variables);
}

static int await_exporter(int output, int64_t deadline, struct error *err)
{
    char text[256] = "";
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){output, POLLIN, 0}, 1, clock_left(deadline))) <= 0 ||
        read(output, text, sizeof(text) - 1) <= 0)
        return error_say(err, EIO, "its exporter did not start");
    return isempty(text) ? 0 : error_say(err, EIO, "its exporter did not start: %s", text);
}

static int start(const struct jail *jail, const struct guest_volume *volume, int64_t deadline, struct error *err)
{
    cleanup_close int program =
        program_load(EXPORTER_NAME, exporter_image, (size_t)(exporter_image_end - exporter_image), err);
    cleanup_close int listener = program < 0 ? program : listen_for_guest(jail, envd_volume_port(volume->key), err);
    if (listener < 0)
        return listener;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "make a pipe");
    cleanup_close int output = ends[0], pidfd = -1;
    cleanup_free char *key = xasprintf(EXPORTER_KEY "=%s", volume->key),
                      *secret = xasprintf(EXPORTER_SECRET "=%s", volume->secret);
    cleanup_free char *libraries = libraries_variable();
    struct launch launch = {program, volume->root, listener, {key, secret, libraries, NULL}};
    int r = jail_spawn(jail, 0, ends[1], become_exporter, &launch, &pidfd, err);
    close(ends[1]);
    if (r < 0)
        return r;
    TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)pidfd, &(siginfo_t){0}, WEXITED));
    return await_exporter(output, deadline, err);
}

int exports_start(const struct jail *jail, const struct guest_spec *spec, struct error *err)
{
    for (const struct guest_volume *volume = spec->volumes; volume < spec->volumes + spec->volume_count; volume++) {
        const struct guest_volume *first = spec->volumes; /* A guest may have it in several places. */
        while (!streq(first->id, volume->id))
            first++;
        int r = first == volume ? start(jail, volume, spec->deadline, err) : 0;
        if (r < 0)
            return error_wrap(err, -EIO, "the volume at %s", volume->path);
    }
    return 0;
}
