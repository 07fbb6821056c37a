/* A tunnel reads its request, dials the places where a server may listen one after another, and is then joined to the
 * first that accepts. Both ends of that connection are in the guest, so a memory snapshot keeps it. */
#include "envd/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "envd/protocol.h"

/* Apps start a server and ask for its page at once. E2B keeps trying for a second, and they have come to rely on it. */
#define ROUNDS 50
#define ROUND_INTERVAL 20

enum place {
    PLACE_LOOPBACK,
    PLACE_LOOPBACK6,
    PLACE_OWN_ADDRESS,
    PLACE_COUNT
};

struct tunnel {
    struct stream *link, *socket;
    struct envd_tunnel request;
    bool requested;

    enum place place; /* The next to try. */
    int round;
    struct watch *connecting;
    struct timer *next_round;
};

static void tunnel_free(struct tunnel *tunnel)
{
    stream_free(tunnel->link);
    stream_free(tunnel->socket);
    watch_free(tunnel->connecting);
    timer_free(tunnel->next_round);
    free(tunnel);
}

static void answer(struct tunnel *tunnel, enum envd_answer verdict)
{
    buf_append(&tunnel->link->out, &(uint8_t){verdict}, 1);
    tunnel->link->shutdown = verdict != ENVD_CONNECTED;
    stream_kick(tunnel->link);
}

/* Returns a socket whose connection is under way, or a negative errno. */
static int begin_connect(const struct envd_tunnel *request, enum place place)
{
    struct in_addr address = {place == PLACE_LOOPBACK ? htonl(INADDR_LOOPBACK) : request->address};
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = request->port, .sin_addr = address};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = request->port, .sin6_addr = in6addr_loopback};
    bool is_v6 = place == PLACE_LOOPBACK6;
    cleanup_close int fd = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int r = is_v6 ? connect(fd, (struct sockaddr *)&v6, sizeof(v6)) : connect(fd, (struct sockaddr *)&v4, sizeof(v4));
    return r < 0 && errno != EINPROGRESS ? -errno : take_fd(&fd);
}

static watch_callback on_connect_over;

static void try_next_place(struct tunnel *tunnel)
{
    while (tunnel->place < PLACE_COUNT) {
        int fd = begin_connect(&tunnel->request, tunnel->place++);
        if (fd >= 0) {
            tunnel->connecting = watch_new(fd, UV_WRITABLE, on_connect_over, tunnel);
            return;
        }
        if (is_shortage(fd)) {
            answer(tunnel, ENVD_EXHAUSTED);
            return;
        }
    }
    if (++tunnel->round < ROUNDS)
        timer_start(tunnel->next_round, ROUND_INTERVAL);
    else
        answer(tunnel, ENVD_PORT_CLOSED);
}

static void begin_round(void *data)
{
    struct tunnel *tunnel = data;
    tunnel->place = ntohs(tunnel->request.flags) & ENVD_TUNNEL_LOOPBACK ? PLACE_LOOPBACK : PLACE_OWN_ADDRESS;
    try_next_place(tunnel);
}

static void on_news(void *data)
{
    struct tunnel *tunnel = data;
    struct stream *link = tunnel->link, *socket = tunnel->socket;
    if (socket && link->broken) {
        /* This is also how the host ends an exchange that went well, where a reset would fill the server's log. */
        socket->reset = link->in.size > 0 || socket->out.size > 0;
        tunnel_free(tunnel);
    } else if (socket ? stream_join(link, socket) : link->eof) {
        tunnel_free(tunnel);
    } else if (!tunnel->requested && link->in.size >= sizeof(tunnel->request)) {
        memcpy(&tunnel->request, buf_data(&link->in), sizeof(tunnel->request));
        buf_consume(&link->in, sizeof(tunnel->request));
        tunnel->requested = true;
        begin_round(tunnel);
    }
}

/* With nothing listening, the kernel may give a socket the very port that it dials, and connect it to itself. */
static bool reached_a_server(int fd)
{
    struct sockaddr_in6 own = {0}, peer = {0};
    return getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0 &&
           getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}) == 0 && own.sin6_port != peer.sin6_port;
}

static void on_connect_over(void *data, int events)
{
    struct tunnel *tunnel = data;
    cleanup_close int fd = watch_release(TAKE(tunnel->connecting));
    if (!reached_a_server(fd)) {
        try_next_place(tunnel);
        return;
    }
    tunnel->socket = stream_new_socket(take_fd(&fd));
    stream_set_owner(tunnel->socket, on_news, tunnel);
    answer(tunnel, ENVD_CONNECTED);
    on_news(tunnel);
}

void tunnel_serve(struct stream *link)
{
    struct tunnel *tunnel = xzalloc(sizeof(*tunnel));
    tunnel->link = link;
    tunnel->next_round = timer_new(begin_round, tunnel);
    stream_set_owner(link, on_news, tunnel);
}
