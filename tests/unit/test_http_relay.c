/* The test plays both the client and the server behind the relay. */
#include "common/http/relay.h"
#include "http_support.h"

#define GET "GET / HTTP/1.1\r\n\r\n"
#define OK_CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
#define LARGE ((size_t)MIB(8))
#define LARGE_LENGTH "Content-Length: 8388608\r\n\r\n"
#define HELD_MAX (5 * STREAM_WINDOW) /* Two streams, one piece between them, and the sockets. */

static int client = -1, upstream = -1;

static void on_failure(struct http_exchange *exchange, void *data)
{
    http_reply_error(exchange, 502, "no reply");
}

static struct http_relay_options options = {.on_failure = on_failure};

static void handle(struct http_exchange *exchange, void *data)
{
    int ends[2];
    make_socket_pair(ends, KIB(32));
    upstream = ends[0];
    http_relay(exchange, stream_new_socket(ends[1]), &options);
}

static void relay(const char *request, const char *forwarded)
{
    static const struct http_service service = {.handle = handle};
    client = connect_to(&service);
    send_text(client, request);
    run_until(upstream >= 0);
    require_received(upstream, forwarded);
}

static void hang_up(void)
{
    close_fd(&client);
    close_fd(&upstream);
}

TEST(http_relay, keeps_back_secrets_and_what_describes_one_connection)
{
    options.withheld = (const char *const[]){"X-Access-Token", NULL};
    options.query = "path=b";
    relay("POST /files?signature=s HTTP/1.1\r\nx-access-token: t\r\nKept: k\r\nUpgrade: h2c\r\nContent-Length: "
          "2\r\n\r\nhi",
          "POST /files?path=b HTTP/1.1\r\nKept: k\r\nContent-Length: 2\r\n\r\nhi");
    send_text(upstream, "HTTP/1.1 201 Whatever\r\nConnection: close\r\nContent-Length: 2\r\nKept: k\r\n\r\nok");
    require_received(client, "HTTP/1.1 201 Created\r\nKept: k\r\nContent-Length: 2\r\n\r\nok");
    require_closed(upstream);
    hang_up();
}

TEST(http_relay, both_bodies_stream_at_once)
{
    relay("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n",
          "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
    send_text(upstream, OK_CHUNKED "1\r\nb\r\n");
    require_received(client, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n1\r\nb\r\n");
    send_text(client, "1\r\nc\r\n0\r\nTrailer: t\r\n\r\n");
    require_received(upstream, "1\r\nc\r\n0\r\n\r\n");
    send_text(upstream, "0\r\n\r\n");
    require_received(client, "0\r\n\r\n");
    hang_up();
}

TEST(http_relay, what_follows_a_reply_never_reaches_the_client)
{
    relay(GET, GET);
    send_text(upstream, "HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    require_received(client, "HTTP/1.1 204 No Content\r\n\r\n");
    send_text(client, "GET / HTTP/2.0\r\n\r\n");
    require_refusal(take_fd(&client), 400, "Bad Request", "only HTTP/1.1 and 1.0 are served");
    hang_up();
}

TEST(http_relay, the_reply_to_head_has_no_body)
{
    relay("HEAD / HTTP/1.1\r\n\r\n", "HEAD / HTTP/1.1\r\n\r\n");
    send_text(upstream, "HTTP/1.1 200 OK\r\n" LARGE_LENGTH);
    require_received(client, "HTTP/1.1 200 OK\r\n" LARGE_LENGTH);
    require_closed(upstream);
    hang_up();
}

TEST(http_relay, a_reply_that_ends_with_its_connection_is_framed_anew)
{
    relay(GET, GET);
    send_text(upstream, "HTTP/1.1 200 OK\r\n\r\nall");
    close_fd(&upstream);
    require_received(client, OK_CHUNKED "3\r\nall\r\n0\r\n\r\n");
    hang_up();
}

TEST(http_relay, nonsense_or_silence_in_place_of_a_head_is_a_failure)
{
    const char *const replies[] = {"", "HTTP/1.1 200 OK\r\nA: ", "SSH-2.0\r\n", "HTTP/1.1 101 Switching\r\n\r\n",
                                   "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"};
    for (size_t i = 0; i < ARRAY_SIZE(replies); i++) {
        relay("GET / HTTP/1.1\r\nConnection: close\r\n\r\n", GET);
        send_text(upstream, replies[i]);
        close_fd(&upstream);
        require_refusal(take_fd(&client), 502, "Bad Gateway", "no reply");
    }
}

TEST(http_relay, a_server_that_dies_in_mid_reply_breaks_the_reply)
{
    relay(GET, GET);
    send_text(upstream, OK_CHUNKED "1\r\na\r\n");
    close_fd(&upstream);
    require_received(client, OK_CHUNKED "1\r\na\r\n");
    require_closed(client);
    hang_up();
}

TEST(http_relay, a_client_that_leaves_hangs_up_the_server)
{
    relay("POST / HTTP/1.1\r\n" LARGE_LENGTH "a", "POST / HTTP/1.1\r\n" LARGE_LENGTH "a");
    close_fd(&client);
    require_closed(upstream);
    hang_up();
}

TEST(http_relay, an_upload_goes_at_the_pace_of_the_server)
{
    relay("POST / HTTP/1.1\r\n" LARGE_LENGTH, "POST / HTTP/1.1\r\n" LARGE_LENGTH);
    size_t sent = 0;
    send_until_blocked(client, &sent, LARGE);
    require(sent < HELD_MAX);
    receive_pattern(upstream, client, sent, LARGE);
    hang_up();
}

TEST(http_relay, a_download_goes_at_the_pace_of_the_client)
{
    relay(GET, GET);
    send_text(upstream, "HTTP/1.1 200 OK\r\n" LARGE_LENGTH);
    require_received(client, "HTTP/1.1 200 OK\r\n" LARGE_LENGTH);
    size_t sent = 0;
    send_until_blocked(upstream, &sent, LARGE);
    require(sent < HELD_MAX);
    receive_pattern(client, upstream, sent, LARGE);
    hang_up();
}

TEST(http_relay, an_early_refusal_reaches_a_client_that_is_still_sending)
{
    relay("POST / HTTP/1.1\r\n" LARGE_LENGTH, "POST / HTTP/1.1\r\n" LARGE_LENGTH);
    size_t sent = 0;
    send_until_blocked(client, &sent, LARGE);
    send_text(upstream, "HTTP/1.1 507 Full\r\nContent-Length: 0\r\n\r\n");
    close_fd(&upstream);
    send_until_blocked(client, &sent, LARGE);
    require_int(sent, LARGE);
    require_received(client, "HTTP/1.1 507 Insufficient Storage\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    hang_up();
}
