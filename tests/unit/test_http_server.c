#include <sys/socket.h>

#include "http_support.h"

#define SHORT_TIMEOUT 50
#define FLOOD_SIZE ((size_t)MIB(8))
#define OK_CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
#define OK_TEXT(length) "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: " #length "\r\n\r\n"

static struct http_exchange *current; /* The one that is attached. */
static struct buf body;
static size_t flooded;
static int released;

static void on_release(void *data)
{
    current = NULL;
    released++;
    buf_done(&body);
}

static void echo(void *data)
{
    if (http_body_read(current, &body) > 0)
        http_reply_buffer(current, 200, "text/plain", &body);
}

static void flood(void *data)
{
    http_reply_begin(current, 200, FLOOD_SIZE);
    for (; flooded < FLOOD_SIZE && !http_reply_congested(current); flooded += body.size) {
        buf_clear(&body);
        pattern_append(&body, flooded, KIB(16));
        http_reply_write(current, buf_data(&body), body.size);
    }
    if (flooded == FLOOD_SIZE)
        http_reply_end(current);
}

/* Any other path is left for the test to answer. */
static void handle(struct http_exchange *exchange, void *data)
{
    const char *path = http_request(exchange)->path;
    if (streq(path, "/echo") && !http_limit_body(exchange, 10, 0))
        return;
    current = exchange;
    http_attach(exchange, streq(path, "/echo") ? echo : streq(path, "/flood") ? flood : NULL, on_release, NULL);
}

static const struct http_service patient = {.handle = handle};

static int begin(const struct http_service *service, const char *request)
{
    int fd = connect_to(service);
    send_text(fd, request);
    settle();
    return fd;
}

TEST(http_server, pipelined_requests_are_answered_in_order)
{
    cleanup_close int fd =
        begin(&patient, "POST /echo HTTP/1.1\r\nContent-Length: 3\r\n\r\none"
                        "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ntwo\r\n0\r\n\r\n"
                        "HEAD /echo HTTP/1.1\r\nContent-Length: 5\r\n\r\nthree"
                        "GET /echo HTTP/1.1\r\n\r\n");
    require_received(fd, OK_TEXT(3) "one" OK_TEXT(3) "two" OK_TEXT(5) OK_TEXT(0));
    require_int(released, 4);
}

TEST(http_server, a_reply_of_unknown_length_is_chunked)
{
    cleanup_close int fd = begin(&patient, "GET / HTTP/1.1\r\n\r\n");
    http_reply_begin(current, 200, HTTP_LENGTH_UNKNOWN);
    http_reply_write(current, "", 0);
    http_reply_write(current, "eleven long", 11);
    require_received(fd, OK_CHUNKED "b\r\neleven long\r\n");
    http_reply_end(current);
    require_int(released, 0);
    require_received(fd, "0\r\n\r\n");
    require_int(released, 1);
}

TEST(http_server, an_http_1_0_client_gets_no_chunks)
{
    cleanup_close int fd = begin(&patient, "GET / HTTP/1.0\r\n\r\n");
    http_reply_begin(current, 200, HTTP_LENGTH_UNKNOWN);
    http_reply_write(current, "plain", 5);
    http_reply_end(current);
    require_received(fd, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nplain");
    require_closed(fd);
}

TEST(http_server, an_error_in_mid_reply_closes_without_the_last_chunk)
{
    cleanup_close int fd = begin(&patient, "GET / HTTP/1.1\r\n\r\n");
    http_reply_begin(current, 200, HTTP_LENGTH_UNKNOWN);
    http_reply_write(current, "a", 1);
    http_reply_error(current, 500, "too late");
    require_received(fd, OK_CHUNKED "1\r\na\r\n");
    require_closed(fd);
}

TEST(http_server, a_reply_shorter_than_promised_closes)
{
    cleanup_close int fd = begin(&patient, "GET / HTTP/1.1\r\n\r\n");
    http_reply_begin(current, 200, 2);
    http_reply_write(current, "a", 1);
    http_reply_end(current);
    require_received(fd, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na");
    require_closed(fd);
}

TEST(http_server, a_header_value_cannot_add_a_line)
{
    cleanup_close int fd = begin(&patient, "GET / HTTP/1.1\r\n\r\n");
    http_reply_header(current, "A", "%s", "a\r\nB: b");
    http_reply_empty(current, 204);
    require_received(fd, "HTTP/1.1 204 No Content\r\nA: a  B: b\r\n\r\n");
}

TEST(http_server, an_unread_body_is_never_taken_for_a_request)
{
    int fd = begin(&patient, "POST / HTTP/1.1\r\nContent-Length: 22\r\n\r\nGET /echo HTTP/1.1\r\n\r\n");
    http_reply_error(current, 401, "no");
    require_refusal(fd, 401, "Unauthorized", "no");
    require_int(released, 1);
}

TEST(http_server, bad_heads_are_refused_in_json)
{
    require_refusal(begin(&patient, "GET / HTTP/2.0\r\n\r\n"), 400, "Bad Request", "only HTTP/1.1 and 1.0 are served");
    cleanup_free char *huge = xasprintf("GET / HTTP/1.1\r\nA: a%*s", (int)MIB(2), "");
    require_refusal(begin(&patient, huge), 431, "Request Header Fields Too Large", "the head is larger than 64 KiB");
    require_int(released, 0);
}

TEST(http_server, a_large_body_is_refused_as_soon_as_that_is_known)
{
    require_refusal(begin(&patient, "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 11\r\n\r\n"), 413,
                    "Content Too Large", "the body is larger than 10 bytes");
    require_refusal(begin(&patient, "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nff\r\neleven long"), 413,
                    "Content Too Large", "the body is larger than 10 bytes");
}

TEST(http_server, a_client_that_asks_is_told_to_continue)
{
    cleanup_close int fd = begin(&patient, "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 10\r\n\r\n");
    require_received(fd, "HTTP/1.1 100 Continue\r\n\r\n");
    send_text(fd, "0123456789");
    require_received(fd, OK_TEXT(10) "0123456789");
}

TEST(http_server, a_client_that_does_not_read_holds_up_the_reply)
{
    cleanup_close int fd = begin(&patient, "GET /flood HTTP/1.1\r\n\r\n");
    require(flooded >= STREAM_WINDOW && flooded < 2 * STREAM_WINDOW);
    require_received(fd, "HTTP/1.1 200 OK\r\nContent-Length: 8388608\r\n\r\n");
    receive_pattern(fd, -1, 0, FLOOD_SIZE);
}

TEST(http_server, a_handler_that_does_not_read_holds_up_the_client_and_still_learns_that_it_left)
{
    int fd = begin(&patient, "POST / HTTP/1.1\r\nContent-Length: 8388608\r\n\r\n");
    size_t sent = 0;
    send_until_blocked(fd, &sent, FLOOD_SIZE);
    require(sent >= STREAM_WINDOW && sent < 2 * STREAM_WINDOW);
    close(fd);
    run_until(released == 1);
}

TEST(http_server, a_hang_up_at_any_point_leaves_nothing)
{
    const char request[] =
        "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\nGET /flood HTTP/1.1\r\n\r\n";
    for (size_t size = 0; size < sizeof(request); size++) {
        int fd = connect_to(&patient);
        send_bytes(fd, request, size);
        settle();
        close(fd);
        settle();
        require(!current && !uv_loop_alive(uv_default_loop()));
    }
}

TEST(http_server, a_silent_connection_is_closed_without_a_reply)
{
    static const struct http_service service = {.handle = handle, .head_timeout = SHORT_TIMEOUT};
    cleanup_close int fd = connect_to(&service);
    require_closed(fd);
}

TEST(http_server, trickling_does_not_move_the_deadline_of_a_head)
{
    static const struct http_service service = {
        .handle = handle, .head_timeout = SHORT_TIMEOUT, .idle_timeout = SECONDS(600)};
    int fd = begin(&service, "GET /echo HTTP/1.1\r\n\r\nGET /");
    require_received(fd, OK_TEXT(0));
    run_until(send(fd, "a", 1, 0) < 0 || recv(fd, &(char){0}, 1, MSG_PEEK) > 0);
    require_refusal(fd, 408, "Request Timeout", "the request did not arrive in time");
}

TEST(http_server, a_late_body_is_refused)
{
    int fd = begin(&patient, "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\na");
    require(http_limit_body(current, 10, SHORT_TIMEOUT));
    require_int(http_body_read(current, &body), 0);
    require_refusal(fd, 408, "Request Timeout", "the request did not arrive in time");
    require_int(released, 1);
}

TEST(http_server, deadlines_spare_a_slow_handler_but_not_an_idle_client)
{
    static const struct http_service service = {
        .handle = handle, .head_timeout = SHORT_TIMEOUT, .idle_timeout = SHORT_TIMEOUT};
    cleanup_close int fd = begin(&service, "POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\na");
    require(http_limit_body(current, 10, SHORT_TIMEOUT));
    require_int(http_body_read(current, &body), 1);
    int64_t later = clock_monotonic() + 3L * SHORT_TIMEOUT;
    run_until(clock_monotonic() > later);
    require(current);
    http_reply_buffer(current, 200, "text/plain", &body);
    require_received(fd, OK_TEXT(1) "a");
    require_closed(fd);
}
