/* The test plays both the client and the server behind a relay that lets them switch protocols. */
#include <sys/socket.h>

#include "common/http/relay.h"
#include "http_support.h"

#define ASKS "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define REQUEST "GET / HTTP/1.1\r\n" ASKS
#define FORWARDED "GET / HTTP/1.1\r\nHost: inner\r\n"
#define SWITCHED "HTTP/1.1 101 Switching Protocols\r\n" ASKS
#define IDLE_TIMEOUT 20

static int client = -1, upstream = -1;
static bool relay_ended, connection_closed;

static void on_failure(struct http_exchange *exchange, void *data)
{
    http_finish(exchange);
    http_reply_error(exchange, 502, "no reply");
}

static void set(void *flag)
{
    *(bool *)flag = true;
}

static void handle(struct http_exchange *exchange, void *data)
{
    int ends[2];
    make_socket_pair(ends, KIB(32));
    upstream = ends[0];
    http_relay(exchange, stream_new_socket(ends[1]),
               &(struct http_relay_options){.added = (struct http_header[]){{"Host", "inner"}, {0}},
                                            .upgrades = true,
                                            .on_failure = on_failure,
                                            .on_end = set,
                                            .data = &relay_ended});
}

static struct http_service service = {.handle = handle, .on_close = set, .data = &connection_closed};

static void ask(const char *request, const char *forwarded)
{
    client = connect_to(&service);
    send_text(client, request);
    run_until(upstream >= 0);
    require_received(upstream, forwarded);
}

static void upgrade(void)
{
    ask(REQUEST, FORWARDED ASKS);
    send_text(upstream, SWITCHED);
    require_received(client, SWITCHED);
}

static void finish(void)
{
    close_fd(&client);
    close_fd(&upstream);
    run_until(connection_closed);
    require(relay_ended);
    relay_ended = connection_closed = false;
}

TEST(http_upgrade, keeps_the_bytes_that_came_with_either_head)
{
    ask(REQUEST "early", FORWARDED ASKS);
    send_text(upstream, SWITCHED "greeting");
    require_received(client, SWITCHED "greeting");
    require_received(upstream, "early");
    finish();
}

TEST(http_upgrade, each_direction_ends_by_itself)
{
    upgrade();
    send_text(client, "last");
    shutdown(client, SHUT_WR);
    require_received(upstream, "last");
    require_closed(upstream);
    send_text(upstream, "answer");
    close_fd(&upstream);
    require_received(client, "answer");
    require_closed(client);
    finish();
}

TEST(http_upgrade, a_reader_that_stops_holds_up_the_writer)
{
    upgrade();
    size_t sent = 0;
    send_until_blocked(upstream, &sent, MIB(8));
    require(sent < 5 * STREAM_WINDOW);
    receive_pattern(client, upstream, sent, MIB(8));
    finish();
}

/* Timers fire in order, so any that the connection still had has fired before this one. */
TEST(http_upgrade, has_no_idle_timeout_until_one_side_has_left)
{
    service.idle_timeout = IDLE_TIMEOUT;
    upgrade();
    static bool later;
    struct timer *timer = timer_new(set, &later);
    timer_start(timer, 2L * IDLE_TIMEOUT);
    run_until(later);
    timer_free(timer);
    send_text(client, "still here");
    require_received(upstream, "still here");

    close_fd(&client);
    run_until(connection_closed);
    finish();
}

TEST(http_upgrade, one_that_is_declined_stays_http)
{
    ask(REQUEST "GET /next HTTP/1.1\r\nhost: a\r\nHOST: b\r\n\r\n", FORWARDED ASKS);
    cleanup_close int first = take_fd(&upstream);
    send_text(first, "HTTP/1.1 204 No Content\r\n\r\n");
    require_closed(first);
    run_until(upstream >= 0);
    require_received(upstream, "GET /next HTTP/1.1\r\nHost: inner\r\n\r\n");
    finish();
}

TEST(http_upgrade, a_switch_that_nobody_may_ask_for_is_a_failure)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        "GET / HTTP/1.0\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        ask(requests[i], FORWARDED "\r\n");
        send_text(upstream, SWITCHED);
        require_refusal(take_fd(&client), 502, "Bad Gateway", "no reply");
        finish();
    }
}
