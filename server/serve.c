#include "server/serve.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "server/address.h"
#include "server/door.h"
#include "server/environment.h"
#include "server/host.h"

/* Time for the replies of the last operations to leave. */
#define FAREWELL_TURNS 8

static void prepare_process(void)
{
    umask(022); /* Guests must be able to read envd and their cgroups. What is secret says so where it is made. */
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static int open_port(const struct config *config, struct address *address, struct error *err)
{
    int r = address_parse(config->listen, address, err);
    if (r < 0)
        return r;
    if (config->runtime == RUNTIME_AUTO && !address_is_loopback(address))
        return error_say(err, EPERM,
                         "will not listen on %s: " CONTAINER_CAVEAT ". To accept that, put 'runtime: container' in a "
                         "config file",
                         config->listen);
    return address_listen(address, err);
}

static void on_stop(void *data, int events)
{
    uv_stop(uv_default_loop());
}

static int watch_signals(struct watch **ret, struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* Else nohup has asked us to outlive the terminal. */
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "watch for signals");
    *ret = watch_new(fd, UV_READABLE, on_stop, NULL);
    return 0;
}

static int run_until_stopped(const struct config *config, const struct serve_options *options, const char *address,
                             struct error *err)
{
    struct watch *signals = NULL, *lifeline = NULL;
    int r = watch_signals(&signals, err);
    if (r >= 0)
        r = environment_publish(config->engine.data_dir, address, err);
    if (r >= 0 && options->print_environment)
        r = environment_print(config->engine.data_dir, err);
    if (r >= 0 && options->lifeline >= 0) {
        send(options->lifeline, "", 1, MSG_NOSIGNAL);
        lifeline = watch_new(options->lifeline, UV_READABLE, on_stop, NULL);
    } else if (r >= 0) {
        log_info("ready at http://%s, with its data in %s", address, config->engine.data_dir);
    }
    if (r >= 0)
        uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    watch_free(signals);
    watch_free(lifeline);
    return r;
}

int serve(const struct config *config, const struct serve_options *options, struct error *err)
{
    /* Connections refer to these until the process ends. */
    static struct e2b e2b;
    static struct door *door;

    prepare_process();
    struct address address;
    cleanup_close int port = open_port(config, &address, err);
    if (port < 0)
        return port;
    if (config->runtime == RUNTIME_AUTO)
        log_warn(CONTAINER_CAVEAT ": a weaker boundary than a virtual machine");
    cleanup_free char *text = address_for_clients(&address), *url = xasprintf("http://%s", text);
    struct engine_options engine = config->engine;
    engine.public_url = url;
    engine.public_domain = e2b.domain = environment_domain(text);
    int r = engine_open(&engine, &e2b.engine, err);
    if (r < 0)
        return r;

    door = door_open(take_fd(&port), &e2b);
    r = run_until_stopped(config, options, text, err);

    door_close(door);
    engine_drain(e2b.engine);
    for (int turn = 0; turn < FAREWELL_TURNS; turn++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    size_t count = engine_close(e2b.engine);
    if (count > 0 && options->lifeline < 0)
        log_info("stopped; %zu sandbox%s will be taken up at the next start, or ended by 'alcove reset'", count,
                 count == 1 ? "" : "es");
    return r;
}
