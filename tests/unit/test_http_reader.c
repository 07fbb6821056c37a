/* Each message is read many times, cut in different places, and must always give the same summary. */
#include <inttypes.h>

#include "common/http/reader.h"
#include "support.h"

#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static char *summarise(const struct http_head *head, struct buf *body, struct buf *rest)
{
    cleanup_buf struct buf text = {0};
    if (head->method)
        buf_printf(&text, "%s %s %s", head->method, head->path, head->query ? head->query : "-");
    else
        buf_printf(&text, "%d", head->status);
    buf_printf(&text, " %" PRId64 " %s", head->length, head->keep_alive ? "keep" : "close");
    for (size_t i = 0; i < head->header_count; i++)
        buf_printf(&text, " [%s=%s]", head->headers[i].name, head->headers[i].value);
    buf_printf(&text, " (%s)%s", buf_string(body), buf_string(rest));
    return buf_take_string(&text);
}

/* Feeds `first` bytes, and then `step` at a time. */
static char *read_message(const char *message, size_t first, size_t step)
{
    __attribute__((cleanup(http_reader_done))) struct http_reader reader = {0};
    cleanup_buf struct buf in = {0}, body = {0};
    if (startswith(message, "HTTP/"))
        http_reader_expect_reply(&reader);
    else
        http_reader_expect_request(&reader);

    int head = 0, r = 0;
    size_t left = strlen(message);
    for (size_t size = first; r == 0 && left > 0; size = MIN(step, left)) {
        buf_append(&in, message, size);
        message += size;
        left -= size;
        if (head == 0)
            head = http_read_head(&reader, &in, NULL);
        r = head > 0 ? http_read_body(&reader, &in, &body, NULL) : head;
    }
    if (r < 0)
        return xstrdup(strerrorname_np(-r));
    if (r == 0 && !(head > 0 && http_body_ends_at_eof(&reader)))
        return xstrdup("unfinished");
    buf_puts(&in, message);
    return summarise(&reader.head, &body, &in);
}

static void check_cut(const char *message, size_t first, size_t step, const char *expected)
{
    cleanup_free char *summary = read_message(message, first, step);
    if (!streq(summary, expected))
        fail_at(__FILE__, __LINE__, "'%.200s' cut at %zu gave '%.300s', not '%s'", message, first, summary, expected);
}

static void check(const char *message, const char *expected)
{
    check_cut(message, 0, 1, expected);
    for (size_t cut = 0; cut <= strlen(message); cut++)
        check_cut(message, cut, SIZE_MAX, expected);
}

TEST(http_reader, a_request_ends_where_the_next_begins)
{
    check("GET /a%2Fb?x=1?y HTTP/1.1\r\nHost: h\r\n\r\nGET /next", "GET /a%2Fb x=1?y 0 keep [Host=h] ()GET /next");
    check(POST "Content-Length: 5\r\n\r\nhelloGET", "POST / - 5 keep [Content-Length=5] (hello)GET");
    check(POST "Content-Length: 5\r\n\r\nhell", "unfinished");
}

TEST(http_reader, empty_values_do_not_shift_the_headers_after_them)
{
    check("GET / HTTP/1.1\r\nA:\r\nB:  \r\nC: \tc c \t\r\nD:\r\n\r\n", "GET / - 0 keep [A=] [B=] [C=c c] [D=] ()");
}

TEST(http_reader, chunks_are_joined_and_trailers_dropped)
{
    check(CHUNKED "2\r\nhe\r\nA;name=value\r\nllo, world\r\n0\r\nX-Access-Token: t\r\nEmpty:\r\n\r\nGET",
          "POST / - -1 keep [Transfer-Encoding=chunked] (hello, world)GET");
}

TEST(http_reader, only_http_1_1_keeps_the_connection)
{
    check("GET / HTTP/1.1\r\nConnection: close\r\n\r\n", "GET / - 0 close [Connection=close] ()");
    check("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", "GET / - 0 close [Connection=keep-alive] ()");
    check("GET / HTTP/2.0\r\n\r\n", "EBADMSG");
}

TEST(http_reader, an_offer_to_upgrade_does_not_hide_the_body)
{
    check(POST "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n{}",
          "POST / - 2 keep [Connection=Upgrade] [Upgrade=h2c] [Content-Length=2] ({})");
}

TEST(http_reader, replies_are_framed_by_length_chunks_status_or_the_end)
{
    check("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokX", "200 2 keep [Content-Length=2] (ok)X");
    check("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
          "200 -1 keep [Transfer-Encoding=chunked] (ok)");
    check("HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\nX", "304 0 keep [Content-Length=2] ()X");
    check("HTTP/1.1 204 \r\n\r\n", "204 0 keep ()");
    check("HTTP/1.1 200 OK\r\n\r\nall of it", "200 -1 close (all of it)");
}

TEST(http_reader, ambiguous_lengths_are_refused)
{
    check(POST "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "EBADMSG");
    check(POST "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\n", "EBADMSG");
    check(POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "EBADMSG");
    const char *const lengths[] = {"", "+1", "-1", "0x1", "1, 1", "1 1", "9223372036854775808", "18446744073709551617"};
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        cleanup_free char *message = xasprintf(POST "Content-Length: %s\r\n\r\na", lengths[i]);
        check(message, "EBADMSG");
    }
}

TEST(http_reader, a_last_encoding_other_than_chunked_is_refused)
{
    const char *const encodings[] = {"identity", "xchunked", "chunkedx", "chunked, gzip",
                                     "chunked\r\nTransfer-Encoding: identity"};
    for (size_t i = 0; i < ARRAY_SIZE(encodings); i++) {
        cleanup_free char *message = xasprintf(POST "Transfer-Encoding: %s\r\n\r\n0\r\n\r\n", encodings[i]);
        check(message, "EBADMSG");
    }
}

TEST(http_reader, an_encoding_under_chunked_is_refused)
{
    check(POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "EBADMSG");
}

TEST(http_reader, lines_that_parsers_read_differently_are_refused)
{
    check(POST "Content-Length : 1\r\n\r\na", "EBADMSG");
    check(POST " Content-Length: 1\r\n\r\na", "EBADMSG");
    check(POST "A: a\nContent-Length: 1\r\n\r\na", "EBADMSG");
    check(POST "A: a\rContent-Length: 1\r\n\r\na", "EBADMSG");
    check(POST "A: a\x01\r\n\r\n", "EBADMSG");
    check("GET /a b HTTP/1.1\r\n\r\n", "EBADMSG");
}

TEST(http_reader, a_header_without_a_name_is_refused)
{
    check(POST ": a\r\n\r\n", "EBADMSG");
}

TEST(http_reader, a_folded_line_is_no_header_of_its_own)
{
    check(POST "A: a\r\n Content-Length: 1\r\n\r\n", "POST / - 0 keep [A=a Content-Length: 1] ()");
}

TEST(http_reader, malformed_chunks_are_refused)
{
    check(CHUNKED "g\r\n", "EBADMSG");
    check(CHUNKED "-1\r\n", "EBADMSG");
    check(CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n", "EBADMSG");
    check(CHUNKED "1\na\r\n0\r\n\r\n", "EBADMSG");
    check(CHUNKED "1\r\nabc0\r\n\r\n", "EBADMSG");
}

TEST(http_reader, the_head_may_be_as_large_as_the_limit_and_no_larger)
{
    int room = (int)(HTTP_HEAD_MAX - strlen(POST "A: a\r\n\r\n"));
    cleanup_free char *fits = xasprintf(POST "A: a%*s\r\n\r\n", room, "");
    cleanup_free char *over = xasprintf(POST "A: a%*s\r\n\r\n", room + 1, "");
    for (size_t step = 1; step <= MIB(1); step *= 16) {
        check_cut(fits, 0, step, "POST / - 0 keep [A=a] ()");
        check_cut(over, 0, step, "E2BIG");
    }
}

TEST(http_reader, the_number_of_headers_is_limited)
{
    cleanup_buf struct buf headers = {0};
    for (int i = 0; i < HTTP_HEADERS_MAX; i++)
        buf_puts(&headers, "A: a\r\n");
    cleanup_free char *fits = xasprintf(POST "%s\r\n", buf_string(&headers));
    cleanup_free char *over = xasprintf(POST "%sB: b\r\n\r\n", buf_string(&headers));
    cleanup_free char *summary = read_message(fits, 0, SIZE_MAX);
    require(startswith(summary, "POST / - 0 keep [A=a]"));
    check(over, "E2BIG");
}

TEST(http_reader, headers_are_found_in_any_case)
{
    struct http_header headers[] = {{"content-TYPE", "Application/JSON; charset=utf-8"}, {"Content-Type", "second"}};
    struct http_head head = {.headers = headers, .header_count = 2};
    require_text(http_header(&head, "Content-Type"), headers[0].value);
    require_text(http_header(&head, "Content"), NULL);
    require(http_has_type(&head, "application/json"));
    require(!http_has_type(&head, "application/js") && !http_has_type(&head, "application/jsonl"));
}
