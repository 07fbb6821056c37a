/* Each lookup has a channel of its own. So it has its own source port, which forging an answer would have to guess, and
 * it sees the host's resolv.conf as that is now. */
#include "egress/gateway/lookup.h"

#include <ares.h>
#include <arpa/nameser.h>
#include <netdb.h>

#include "common/loop.h"

#define FIRST_TIMEOUT 1500
#define TRIES 2
#define SOCKETS_MAX 16 /* One of each protocol for each server. */

struct lookup {
    ares_channel channel;
    struct lookup_socket {
        struct lookup *lookup;
        struct watch *watch;
    } sockets[SOCKETS_MAX];
    struct timer *timer;
    struct task finish;
    struct lookup_result result;
    lookup_callback *done;
    void *data;
};

static void set_timer(struct lookup *lookup)
{
    struct timeval left;
    if (ares_timeout(lookup->channel, NULL, &left))
        timer_start(lookup->timer, SECONDS(left.tv_sec) + left.tv_usec / 1000 + 1);
}

static void on_timer(void *data)
{
    struct lookup *lookup = data;
    ares_process_fd(lookup->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    set_timer(lookup);
}

static void on_socket_ready(void *data, int events)
{
    const struct lookup_socket *socket = data;
    int fd = watch_fd(socket->watch);
    ares_process_fd(socket->lookup->channel, events & UV_READABLE ? fd : ARES_SOCKET_BAD,
                    events & UV_WRITABLE ? fd : ARES_SOCKET_BAD);
    set_timer(socket->lookup);
}

static void on_socket_state(void *data, ares_socket_t fd, int readable, int writable)
{
    struct lookup *lookup = data;
    int events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
    struct lookup_socket *unused = NULL;
    for (struct lookup_socket *socket = lookup->sockets; socket < lookup->sockets + SOCKETS_MAX; socket++) {
        if (!socket->watch) {
            unused = socket;
        } else if (watch_fd(socket->watch) == fd) {
            if (events)
                watch_set(socket->watch, events);
            else
                watch_release(TAKE(socket->watch));
            return;
        }
    }
    if (unused && events)
        *unused = (struct lookup_socket){lookup, watch_new(fd, events, on_socket_ready, unused)};
}

void lookup_cancel(struct lookup *lookup)
{
    if (!lookup)
        return;
    if (lookup->channel)
        ares_destroy(lookup->channel);
    task_cancel(&lookup->finish);
    timer_free(lookup->timer);
    buf_done(&lookup->result.message);
    free(lookup);
}

/* A channel cannot be destroyed from within its own callback. */
static void finish(void *data)
{
    struct lookup *lookup = data;
    lookup->done(lookup->data, &lookup->result);
    lookup_cancel(lookup);
}

static int use_servers(ares_channel channel, const struct dns_servers *servers)
{
    struct ares_addr_port_node nodes[DNS_SERVERS_MAX];
    for (size_t i = 0; i < servers->count; i++)
        nodes[i] = (struct ares_addr_port_node){
            .next = i + 1 < servers->count ? &nodes[i + 1] : NULL,
            .family = AF_INET,
            .addr.addr4 = {htonl(servers->items[i].address)},
            .udp_port = servers->items[i].port,
            .tcp_port = servers->items[i].port,
        };
    return servers->count > 0 ? ares_set_servers_ports(channel, nodes) : ARES_SUCCESS;
}

static struct lookup *lookup_new(const struct dns_servers *servers, lookup_callback *done, void *data)
{
    struct lookup *lookup = xzalloc(sizeof(*lookup));
    *lookup = (struct lookup){
        .timer = timer_new(on_timer, lookup), .finish = {.run = finish, .data = lookup}, .done = done, .data = data};
    struct ares_options options = {
        .timeout = FIRST_TIMEOUT, .tries = TRIES, .sock_state_cb = on_socket_state, .sock_state_cb_data = lookup};
    if (ares_init_options(&lookup->channel, &options,
                          ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB) !=
        ARES_SUCCESS)
        lookup->channel = NULL;
    else if (use_servers(lookup->channel, servers) != ARES_SUCCESS)
        ares_destroy(TAKE(lookup->channel));
    if (!lookup->channel)
        task_queue(&lookup->finish);
    return lookup;
}

static void on_answer(void *data, int status, int timeouts, unsigned char *message, int size)
{
    struct lookup *lookup = data;
    struct lookup_result *result = &lookup->result;
    task_queue(&lookup->finish);
    result->answered = message && size >= NS_HFIXEDSZ;
    if (!result->answered)
        return;
    buf_append(&result->message, message, (size_t)size);

    struct ares_addrttl records[LOOKUP_ADDRESSES_MAX];
    int count = LOOKUP_ADDRESSES_MAX;
    if (ares_parse_a_reply(message, size, NULL, records, &count) != ARES_SUCCESS)
        return;
    for (result->ttl = INT_MAX; result->count < (size_t)count; result->count++) {
        result->addresses[result->count] = ntohl(records[result->count].ipaddr.s_addr);
        result->ttl = MIN(result->ttl, MAX(records[result->count].ttl, 0));
    }
}

struct lookup *lookup_query(const struct dns_servers *servers, const char *name, int type, lookup_callback *done,
                            void *data)
{
    struct lookup *lookup = lookup_new(servers, done, data);
    if (lookup->channel) {
        ares_query(lookup->channel, name, ns_c_in, type, on_answer, lookup);
        set_timer(lookup);
    }
    return lookup;
}

static void on_host(void *data, int status, int timeouts, struct hostent *host)
{
    struct lookup *lookup = data;
    task_queue(&lookup->finish);
    if (status != ARES_SUCCESS || host->h_addrtype != AF_INET || !host->h_addr_list[0])
        return;
    struct in_addr first;
    memcpy(&first, host->h_addr_list[0], sizeof(first));
    lookup->result = (struct lookup_result){.answered = true, .addresses = {ntohl(first.s_addr)}, .count = 1};
}

struct lookup *lookup_host(const struct dns_servers *servers, const char *name, lookup_callback *done, void *data)
{
    struct lookup *lookup = lookup_new(servers, done, data);
    if (lookup->channel) {
        ares_gethostbyname(lookup->channel, name, AF_INET, on_host, lookup);
        set_timer(lookup);
    }
    return lookup;
}
