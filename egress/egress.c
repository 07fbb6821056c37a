/* `admitted` is what the gateway must know. One lock covers it and the calls, so a gateway that is started anew is
 * never told an older policy after a newer one. Whoever first finds the gateway dead or stuck replaces it. */
#include "egress/egress.h"

#include <pthread.h>

#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"
#include "common/worker.h"
#include "egress/firewall.h"
#include "egress/hub.h"
#include "egress/wire.h"

#define REVIVE_DELAY 10
#define REVIVE_RETRY SECONDS(1)

struct egress {
    /* Set at open. */
    char *pin;
    int hub;
    struct gateway_program program;

    pthread_mutex_t lock;
    json_t *configuration;
    struct supervisor supervisor;
    json_t *admitted; /* The request that admits each slot. */

    /* The loop's. */
    struct settings *settings;
    struct session *session;
    struct timer *revival;
    struct workers *reviver;
    bool revived, settled, up;
    int64_t losses;
    struct listener *door;
    accept_callback *on_visitor;
    void *visitor_data;
};

static int restart(struct egress *egress, struct error *err)
{
    int r = supervisor_start(&egress->supervisor, &egress->program, err);
    if (r >= 0)
        r = supervisor_call(&egress->supervisor, egress->configuration, NULL, err);
    const char *slot;
    json_t *request;
    json_object_foreach(egress->admitted, slot, request) {
        /* A guest whose policy is refused stays cut off, and must not keep the others so. */
        if (r >= 0 && (r = supervisor_call(&egress->supervisor, request, NULL, err)) == -EINVAL)
            r = 0;
    }
    if (r < 0)
        supervisor_kill(&egress->supervisor);
    return r < 0 ? -EAGAIN : 0;
}

/* With the lock held. Takes the request. */
static int call(struct egress *egress, json_t *request, struct error *err)
{
    cleanup_json json_t *owned = request;
    int r = supervisor_call(&egress->supervisor, owned, NULL, err);
    if (r >= 0 || r == -EINVAL)
        return r;
    log_warn("starting the gateway anew, which ends all of the sandboxes' connections: %s", err->message);
    r = restart(egress, err);
    return r < 0 ? r : supervisor_call(&egress->supervisor, owned, NULL, err);
}

/* With the lock held. Takes the request. */
static int admit(struct egress *egress, const char *slot, json_t *request, struct error *err)
{
    int r = call(egress, json_incref(request), err);
    if (r >= 0)
        json_object_set(egress->admitted, slot, request);
    json_decref(request);
    return r;
}

int egress_link(const struct egress *egress, const char *slot, int namespace, struct error *err)
{
    return hub_link(egress->hub, slot, namespace, err);
}

int egress_admit(struct egress *egress, const struct egress_guest *guest, int link, struct error *err)
{
    json_t *request = json_pack("{s:s, s:i, s:s, s:o, s:s*}", "op", "admit", "link", link, "sandbox", guest->sandbox,
                                "policy", json_deep_copy(guest->policy), "inherit", guest->inherit);
    pthread_mutex_lock(&egress->lock);
    int r = admit(egress, guest->slot, request, err);
    pthread_mutex_unlock(&egress->lock);
    return r;
}

int egress_set_policy(struct egress *egress, const char *slot, json_t *policy, struct error *err)
{
    pthread_mutex_lock(&egress->lock);
    json_t *request = json_copy(json_object_get(egress->admitted, slot));
    int r = 0;
    if (request) {
        json_object_set_new(request, "policy", json_deep_copy(policy));
        r = admit(egress, slot, request, err);
    }
    pthread_mutex_unlock(&egress->lock);
    return r;
}

void egress_disconnect(struct egress *egress, const char *slot)
{
    pthread_mutex_lock(&egress->lock);
    json_t *link = json_incref(json_object_get(json_object_get(egress->admitted, slot), "link"));
    json_object_del(egress->admitted, slot);
    struct error err;
    if (link && call(egress, json_pack("{s:s, s:o}", "op", "remove", "link", link), &err) < 0)
        log_error("%s", err.message);
    pthread_mutex_unlock(&egress->lock);
}

int egress_count(const struct egress *egress, const char *slot, struct traffic *ret, struct error *err)
{
    *ret = (struct traffic){0};
    int link = hub_count(egress->hub, slot, &ret->sent, &ret->received, err);
    if (link < 0)
        return link;
    cleanup_json json_t *request = json_pack("{s:s, s:i}", "op", "count", "link", link), *answer = NULL;
    ret->gateway_answers = supervisor_query(egress->hub, request, &answer, NULL) >= 0;
    json_read_int(answer, "tcp", 0, INT64_MAX, &ret->tcp_flows, NULL);
    json_read_int(answer, "udp", 0, INT64_MAX, &ret->udp_flows, NULL);
    json_read_int(answer, "connections", 0, INT64_MAX, &ret->connections, NULL);
    json_read_int(answer, "refusals", 0, INT64_MAX, &ret->refusals, NULL);
    json_read_int(answer, "forwarded", 0, INT64_MAX, &ret->forwarded, NULL);
    return 0;
}

static void keep_admitted(void *data)
{
    struct egress *egress = data;
    pthread_mutex_lock(&egress->lock);
    json_t *links = json_array(), *request;
    const char *slot;
    json_object_foreach(egress->admitted, slot, request)
        json_array_append(links, json_object_get(request, "link"));
    struct error err;
    egress->revived = call(egress, json_pack("{s:s, s:o}", "op", "keep", "links", links), &err) >= 0;
    pthread_mutex_unlock(&egress->lock);
    if (!egress->revived)
        log_error("sandboxes have no network: %s", err.message);
}

static void subscribe(void *data)
{
    struct egress *egress = data;
    int fd = egress->revived ? supervisor_dial(egress->hub, NULL) : -1;
    egress->up = fd >= 0;
    if (fd >= 0)
        session_attach(egress->session, fd);
    else
        timer_start(egress->revival, REVIVE_RETRY);
}

static void revive(void *data)
{
    struct egress *egress = data;
    workers_run(egress->reviver, keep_admitted, subscribe, egress);
}

static void on_session_lost(void *data)
{
    struct egress *egress = data;
    egress->up = false;
    egress->losses++;
    timer_start(egress->revival, REVIVE_DELAY);
}

void egress_settle(struct egress *egress)
{
    egress->settled = true;
    keep_admitted(egress);
    subscribe(egress);
}

static void on_door_connection(void *data, int fd)
{
    struct egress *egress = data;
    struct ucred peer;
    if (egress->on_visitor && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        peer.uid == GATEWAY_ID)
        egress->on_visitor(egress->visitor_data, fd);
    else
        close(fd);
}

void egress_accept_visitors(struct egress *egress, accept_callback *on_visitor, void *data)
{
    egress->on_visitor = on_visitor;
    egress->visitor_data = data;
}

static int open_door(struct egress *egress, const char *name, struct error *err)
{
    struct sockaddr_un address;
    socklen_t size = abstract_address(name, &address);
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno, "listen for the gateway");
    egress->door = listener_new(take_fd(&fd), on_door_connection, egress);
    return 0;
}

/* A host with no bundle at all can still run sandboxes. It only cannot intercept their TLS. */
static int read_trusted(const json_t *settings, char **ret, struct error *err)
{
    const char *chosen = json_get_string(settings, "ca_file");
    if (chosen) {
        int r = file_read(AT_FDCWD, chosen, ret, err);
        if (r >= 0 && !strstr(*ret, "-----BEGIN CERTIFICATE-----"))
            r = error_say(err, EINVAL, "%s holds no certificate in PEM", chosen);
        return r < 0 ? error_wrap(err, r, "network.ca_file") : 0;
    }
    const char *const usual[] = {getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt",
                                 "/etc/pki/tls/certs/ca-bundle.crt"};
    for (size_t i = 0; i < ARRAY_SIZE(usual) && !*ret; i++)
        if (usual[i])
            file_read(AT_FDCWD, usual[i], ret, NULL);
    return 0;
}

int egress_check(json_t *settings, struct error *err)
{
    CLEANUP(settings_free) struct settings *parsed = NULL;
    cleanup_free char *trusted = NULL;
    int r = settings_parse(settings, &parsed, err);
    return r < 0 ? r : read_trusted(settings, &trusted, err);
}

/* With the lock held. A gateway that is started anew after a failure gets the configuration from before. */
static int reconfigure(struct egress *egress, const struct settings *settings, const char *trusted, struct error *err)
{
    cleanup_json json_t *request = json_copy(egress->configuration);
    json_object_set_new(request, "settings", json_deep_copy(settings->source));
    json_object_set_new(request, "trusted", json_text(trusted ?: ""));
    int r = firewall_install(egress->hub, settings, err);
    if (r < 0)
        return r;
    r = call(egress, json_incref(request), err);
    if (r < 0) {
        firewall_install(egress->hub, egress->settings, &(struct error){0});
        return r;
    }
    json_decref(egress->configuration);
    egress->configuration = TAKE(request);
    return 0;
}

int egress_configure(struct egress *egress, json_t *settings, struct settings **ret, struct error *err)
{
    CLEANUP(settings_free) struct settings *parsed = NULL;
    cleanup_free char *trusted = NULL;
    int r = settings_parse(settings, &parsed, err);
    if (r >= 0)
        r = read_trusted(settings, &trusted, err);
    if (r < 0)
        return r;
    pthread_mutex_lock(&egress->lock);
    r = reconfigure(egress, parsed, trusted, err);
    pthread_mutex_unlock(&egress->lock);
    if (r >= 0)
        *ret = TAKE(parsed);
    return r;
}

void egress_take_settings(struct egress *egress, struct settings *settings)
{
    settings_free(egress->settings);
    egress->settings = settings;
}

static int take_up_gateway(struct egress *egress, struct error *err)
{
    cleanup_json json_t *hello = json_pack("{s:s}", "op", "hello"), *answer = NULL;
    if (!supervisor_adopt(&egress->supervisor))
        return restart(egress, err);
    if (supervisor_call(&egress->supervisor, hello, &answer, NULL) >= 0 &&
        streq(json_get_string(answer, "program"), egress->program.digest))
        return call(egress, json_incref(egress->configuration), err);
    log_info("replacing the gateway of an earlier server, which ends the sandboxes' connections");
    return restart(egress, err);
}

static int open_parts(struct egress *egress, const struct egress_options *options, struct error *err)
{
    char mark[33];
    cleanup_free char *door = xasprintf("alcove-door-%s", hex_random(mark, sizeof(mark))), *trusted = NULL;
    int r = settings_parse(options->settings, &egress->settings, err);
    if (r >= 0)
        r = read_trusted(options->settings, &trusted, err);
    if (r >= 0)
        r = open_door(egress, door, err);
    if (r >= 0)
        r = egress->supervisor.hub = egress->hub = hub_open(egress->pin, true, err);
    if (r >= 0 && (r = firewall_install(egress->hub, egress->settings, err)) < 0)
        return error_advise(err, r, "Remedy: " EGRESS_REMEDY);
    if (r < 0)
        return r;
    egress->configuration = json_pack("{s:s, s:o, s:s, s:o, s:s*, s:s}", "op", "configure", "settings",
                                      json_deep_copy(options->settings), "authority", options->authority, "trusted",
                                      json_text(trusted ?: ""), "public_domain", options->public_domain, "door", door);
    return take_up_gateway(egress, err);
}

static char *pin_in(const char *directory)
{
    return xasprintf("%s/hub", directory);
}

int egress_open(const struct egress_options *options, struct egress **ret, struct error *err)
{
    struct egress *egress = xzalloc(sizeof(*egress));
    *egress = (struct egress){
        .pin = pin_in(options->directory),
        .hub = -1,
        .program = options->program,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .supervisor = SUPERVISOR_NONE(-1),
        .admitted = json_object(),
        .session = session_new(&options->handlers, on_session_lost, egress),
        .revival = timer_new(revive, egress),
        .reviver = workers_new(1),
    };
    int r = open_parts(egress, options, err);
    if (r < 0)
        egress_close(egress);
    else
        *ret = egress;
    return r;
}

const struct settings *egress_settings(const struct egress *egress)
{
    return egress->settings;
}

bool egress_busy(const struct egress *egress)
{
    return workers_busy(egress->reviver);
}

bool egress_is_up(const struct egress *egress)
{
    return egress->up;
}

int64_t egress_losses(const struct egress *egress)
{
    return egress->losses;
}

void egress_close(struct egress *egress)
{
    /* A server that fails to start does not know whether there are guests. A gateway that has none ends by itself. */
    struct error err;
    if (egress->settled && json_object_size(egress->admitted) == 0) {
        supervisor_kill(&egress->supervisor);
        if (hub_unpin(egress->pin, &err) < 0)
            log_warn("%s", err.message);
    }
    supervisor_release(&egress->supervisor);
    session_free(egress->session);
    timer_free(egress->revival);
    listener_free(egress->door);
    close_fd(&egress->hub);
    json_decref(egress->admitted);
    json_decref(egress->configuration);
    settings_free(egress->settings);
    free(egress->pin);
    free(egress);
}

int egress_purge(const char *directory, struct error *err)
{
    cleanup_free char *pin = pin_in(directory);
    cleanup_close int hub = hub_open(pin, false, err);
    if (hub < 0)
        return hub == -ENOENT ? 0 : hub;
    struct supervisor supervisor = SUPERVISOR_NONE(hub);
    if (supervisor_adopt(&supervisor))
        supervisor_kill(&supervisor);
    return hub_unpin(pin, err);
}
