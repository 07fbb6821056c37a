/* envd: the guest's daemon. It knows nothing of its sandbox until the host claims it, and holds no secret ever. */
#include <fcntl.h>
#include <malloc.h>
#include <netinet/in.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/listener.h"
#include "common/log.h"
#include "envd/channel.h"
#include "envd/machine.h"
#include "envd/machine_init.h"
#include "envd/process/process.h"
#include "envd/protocol.h"
#include "envd/routes.h"

/* libuv refers to getpwuid_r(), which would bring NSS into a static program. The linker sends it here instead. */
int without_nss(void);
int without_nss(void)
{
    return ENOSYS;
}

static void on_local_connection(void *data, int fd)
{
    http_serve(&local_service, stream_new_socket(fd));
}

static int listen_locally(const void *address, socklen_t size)
{
    cleanup_close int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, address, size) < 0 || listen(fd, 64) < 0)
        return -errno;
    listener_new(take_fd(&fd), on_local_connection, NULL);
    return 0;
}

static int start_services(struct error *err)
{
    struct sockaddr_in v4 = {AF_INET, htons(ENVD_PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(ENVD_PORT), .sin6_addr = in6addr_loopback};
    int r = processes_init();
    if (r >= 0)
        r = listen_locally(&v4, sizeof(v4));
    if (r < 0)
        return error_set(err, r, "cannot start");
    listen_locally(&v6, sizeof(v6)); /* The kernel may lack IPv6. */
    return 0;
}

/* Returns only if it fails. */
static void serve(int fd)
{
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    setenv("TZ", "UTC0", 1);          /* Spares libc a look into the image's files. */
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* Orphans come here even when another program is pid 1. */
    /* Left alone, libc raises both limits to the largest block that was freed, and then keeps that much for good. */
    mallopt(M_MMAP_THRESHOLD, MIB(1));
    mallopt(M_TRIM_THRESHOLD, MIB(2));
    struct error err;
    if (!machine_is_probe() && start_services(&err) < 0) {
        log_error("%s", err.message);
        return;
    }
    channel_listen(fd);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

static _Noreturn void run_machine(void)
{
    program_invocation_short_name = "envd";
    prctl(PR_SET_NAME, "envd");
    struct error err;
    int fd = machine_boot(&err);
    if (fd < 0)
        log_error("cannot boot: %s", err.message);
    else
        serve(fd);
    machine_end();
}

static int run_service(void)
{
    struct error err;
    int fd = machine_rejoin(&err);
    if (fd < 0)
        log_error("%s", err.message);
    else
        serve(fd);
    return 1;
}

int main(int argc, char **argv)
{
    if (getpid() == 1 && streq(argv[0], "/init"))
        run_machine();

    if (argc == 2 && streq(argv[1], ENVD_SERVICE_ARGUMENT))
        return run_service();

    int64_t fd;
    if (argc != 3 || !streq(argv[1], "--listen-fd") || parse_int(argv[2], 3, INT16_MAX, &fd) < 0 ||
        fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0) {
        log_error("usage: envd --listen-fd N (alcove starts this program inside each sandbox)");
        return 2;
    }
    serve((int)fd);
    return 1;
}
