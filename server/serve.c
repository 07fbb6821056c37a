#include "server/serve.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "common/authority.h"
#include "common/file.h"
#include "engine/cluster/cluster.h"
#include "engine/datadir.h"
#include "engine/drain.h"
#include "server/config_check.h"
#include "server/door.h"
#include "server/environment.h"
#include "server/notify.h"
#include "server/passage.h"
#include "server/presence.h"
#include "server/reload.h"
#include "server/trust.h"

/* Time for the replies of the last operations to leave. */
#define FAREWELL_TURNS 8

struct server {
    const struct config *config;
    struct site site;
    struct address listener;
    char *url, *domain;
    char *domain_and_port;           /* For the gateway, which cannot know the scheme's own. */
    struct certificate *certificate; /* NULL for plain HTTP. */
    char *trust;                     /* NULL unless that is from our own authority. */
    struct e2b e2b;
    struct native native;
    struct reloader reloader;
    struct door *door;
    struct watch *signals;
    struct task drained; /* It has a callback once a signal has begun a drain. */
};

static void prepare_process(void)
{
    umask(022); /* Guests must be able to read envd and their cgroups. What is secret says so where it is made. */
    signal(SIGPIPE, SIG_IGN);
    /* Left alone, malloc learns to keep buffers as large as any that it has seen, in an arena for each busy thread. */
    mallopt(M_MMAP_THRESHOLD, MIB(1));
    mallopt(M_TRIM_THRESHOLD, MIB(2));
    mallopt(M_ARENA_MAX, 4);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static void choose_names(struct server *server, const struct address *address)
{
    struct site *site = &server->site;
    if (site->port == 0)
        site->port = ntohs(address->v4.sin_port);
    server->domain = site_authority(site, site->parent);
    server->domain_and_port = xasprintf("%s:%u", site->parent, site->port);
    cleanup_free char *host =
        server->config->public_url ? site_authority(site, site->host) : address_for_clients(address);
    /* A certificate for "*.domain" alone does not cover the domain itself. */
    if (server->certificate && !certificate_covers_host(server->certificate))
        server->url = xasprintf("https://api.%s", server->domain);
    else
        server->url = xasprintf("%s://%s", site_scheme(site), host);
}

/* Returns the listening socket. All that the operator can have got wrong shows here, before the engine's slow start. */
static int open_site(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    int r = site_from_config(config, &server->site, err);
    if (r >= 0 && config->tls_certificate)
        r = certificate_load(&server->site, config->tls_certificate, config->tls_key, &server->certificate, err);
    if (r >= 0)
        r = config_check_listener(config, &server->site, &server->listener, err);
    if (r < 0)
        return r;
    int port = address_listen(&server->listener, err);
    if (port < 0)
        return error_advise(err, port, "Choose another address with --listen");
    if (server->certificate && !site_is_address(&server->site) && !certificate_covers_sandboxes(server->certificate))
        log_warn("%s is not for *.%s, so clients will refuse sandboxes' ports", config->tls_certificate,
                 server->site.parent);
    choose_names(server, &server->listener);
    return port;
}

/* The engine must have the data directory by now. */
static int open_authority(struct server *server, struct error *err)
{
    const struct engine_options *engine = &server->config->engine;
    cleanup_free char *directory = xasprintf("%s/" DATA_TLS, engine->data_dir);
    cleanup_free char *path = xasprintf("%s/authority.pem", directory), *pem = NULL;
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = authority_load_or_make(path, "alcove server", &pem, err);
    if (r >= 0)
        r = certificate_generate(&server->site, pem, &server->certificate, err);
    if (r < 0)
        return r;
    cleanup_free char *public_part = authority_public_part(pem);
    return trust_publish(engine->cache_dir, public_part, &server->trust, err);
}

static void on_stop(void *data, int events)
{
    uv_stop(uv_default_loop());
}

static void on_calm(void *data)
{
    uv_stop(uv_default_loop());
}

/* A node has yet to pass on the requests that it held for its sandboxes, and those that others still send it. */
static void on_drained(void *data)
{
    static struct task calm = {.run = on_calm};
    struct server *server = data;
    if (engine_in_cluster(server->e2b.engine))
        door_await_calm(server->door, &calm);
    else
        uv_stop(uv_default_loop());
}

/* A second signal does not wait for the drain. */
static void begin_stop(struct server *server)
{
    if (server->reloader.current->on_stop == STOP_KEEP || server->drained.run) {
        uv_stop(uv_default_loop());
        return;
    }
    server->drained = (struct task){.run = on_drained, .data = server};
    drain_set(server->e2b.engine, true);
    drain_await(server->e2b.engine, &server->drained);
}

static int check_drained(const struct server *server, struct error *err)
{
    const struct drain *drain = drain_state(server->e2b.engine);
    size_t left = drain->pending + json_object_size(drain->failures) - drain->retrying;
    if (!server->drained.run || left == 0)
        return 0;
    return error_say(err, EIO, "%zu sandbox%s not been suspended", left, left == 1 ? " has" : "es have");
}

/* SIGHUP is how a renewed certificate is announced, so a slip elsewhere in the settings must not keep that out. */
static void on_signal(void *data, int events)
{
    struct server *server = data;
    struct signalfd_siginfo info;
    struct error err;
    if (read(watch_fd(server->signals), &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo != SIGHUP || !server->config->tls_certificate)
        begin_stop(server);
    else if (reloader_run(&server->reloader, NULL, NULL, &err) < 0 &&
             reloader_renew_certificate(&server->reloader, &err) < 0)
        log_error("keeping the old certificate: %s", err.message);
}

static int watch_signals(struct server *server, struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    /* If it was ignored already, nohup has asked us to outlive the terminal. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN || server->config->tls_certificate)
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "watch for signals");
    server->signals = watch_new(fd, UV_READABLE, on_signal, server);
    return 0;
}

static int run_until_stopped(struct server *server, const struct serve_options *options, struct error *err)
{
    const char *data_dir = server->config->engine.data_dir;
    struct watch *lifeline = NULL;
    cleanup_close int presence = presence_announce(data_dir, &server->listener, server->certificate, err);
    int r = presence < 0 ? presence : watch_signals(server, err);
    if (r >= 0)
        r = environment_publish(data_dir, server->url, server->domain, server->trust, err);
    if (r >= 0 && options->print_environment)
        r = environment_print(data_dir, false, err);
    if (r >= 0 && options->lifeline >= 0) {
        send(options->lifeline, "", 1, MSG_NOSIGNAL);
        lifeline = watch_new(options->lifeline, UV_READABLE, on_stop, NULL);
    } else if (r >= 0) {
        if (server->trust)
            log_info("the certificate is from an authority of its own: %s/" TRUST_AUTHORITY, server->trust);
        log_info("ready at %s, with the dashboard at /dashboard/ and its data in %s", server->url, data_dir);
        notify_manager("READY=1");
    }
    if (r >= 0)
        uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    watch_free(TAKE(server->signals));
    watch_free(lifeline);
    return r < 0 ? r : check_drained(server, err);
}

int serve(const struct config *config, const struct serve_options *options, struct error *err)
{
    static struct server server; /* Connections refer to it until the process ends. */
    server.config = config;

    prepare_process();
    cleanup_close int port = open_site(&server, err);
    if (port < 0)
        return port;
    struct e2b *e2b = &server.e2b;
    *e2b = (struct e2b){.scheme = site_scheme(&server.site), .domain = server.domain, .host_mask = config->host_mask};
    struct engine_options engine = config->engine;
    engine.public_url = server.url;
    engine.public_domain = server.domain_and_port;
    engine.events.compose = e2b_compose_webhook;
    cleanup_close int node_port = -1;
    if (engine.cluster.database) {
        struct address address;
        int checked = config_check_cluster(config, &address, err);
        if (checked < 0)
            return checked;
        node_port = address_listen(&address, err);
        if (node_port < 0)
            return error_advise(err, node_port, "Choose another address in 'cluster.listen'");
        engine.cluster.port = ntohs(address.v4.sin_port);
    }
    passage_log_all(config->log_requests);
    int r = engine_open(&engine, &e2b->engine, err);
    if (r < 0)
        return r;
    struct native_server program = {config->source.version, options->lifeline < 0 ? reloader_run : NULL,
                                    &server.reloader};
    server.native = (struct native){e2b->engine, config->native, e2b->scheme, e2b->domain, 0, program};
    server.reloader = (struct reloader){config, config, e2b, &server.native, .certificate = server.certificate};

    if (!server.certificate && site_serves_tls(&server.site, config))
        r = open_authority(&server, err);
    if (r >= 0) {
        server.door = door_open(take_fd(&port), e2b, &server.native, server.certificate, config->behind_proxy);
        if (node_port >= 0)
            r = door_open_to_nodes(server.door, take_fd(&node_port), err);
        if (r >= 0)
            r = run_until_stopped(&server, options, err);
        door_close(server.door);
    }
    engine_wind_down(e2b->engine);
    for (int turn = 0; turn < FAREWELL_TURNS; turn++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    size_t count = engine_close(e2b->engine);
    reloader_done(&server.reloader);
    if (count > 0 && options->lifeline < 0)
        log_info("stopped; %zu sandbox%s will be taken up at the next start, or ended by 'alcove reset'", count,
                 count == 1 ? "" : "es");
    return r;
}

int serve_reset(const struct config *config, struct error *err)
{
    cleanup_free char *trust = environment_trust(config->engine.data_dir);
    int r = engine_reset(&config->engine, err);
    if (r >= 0 && trust)
        trust_withdraw(trust);
    return r;
}
