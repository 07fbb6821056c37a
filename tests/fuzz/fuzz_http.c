/* The HTTP reader, on requests or on replies. However the bytes are split, it finds the same messages and the same
 * end. No part of a head can hold a line break, and a body has the length that its head states. */
#include <inttypes.h>

#include "fuzz.h"

struct reading {
    struct http_reader reader;
    void (*expect)(struct http_reader *reader);
    struct buf in, body, *transcript;
    size_t messages;
};

static void note_head(const struct http_head *head, struct buf *transcript)
{
    check(!strpbrk(head->path ?: "", " \r\n") && !strpbrk(head->query ?: "", " \r\n"));
    check(head->header_count <= HTTP_HEADERS_MAX);
    buf_printf(transcript, "%s %s?%s %d %" PRId64 " %d\n", head->method ?: "", head->path ?: "", head->query ?: "",
               head->status, head->length, head->keep_alive);
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++) {
        check(!isempty(header->name) && !strpbrk(header->name, ": \t\r\n") && !strpbrk(header->value, "\r\n"));
        buf_printf(transcript, "%s: %s\n", header->name, header->value);
    }
}

/* Returns 1 after a whole message. */
static int read_message(struct reading *reading)
{
    struct http_reader *reader = &reading->reader;
    if (!reader->in_body) {
        int r = http_read_head(reader, &reading->in, NULL);
        if (r <= 0)
            return r;
        note_head(&reader->head, reading->transcript);
    }
    int r = http_read_body(reader, &reading->in, &reading->body, NULL);
    if (r <= 0)
        return r;
    check(reader->head.length == HTTP_LENGTH_UNKNOWN || (size_t)reader->head.length == reading->body.size);
    buf_append(reading->transcript, buf_data(&reading->body), reading->body.size);
    buf_clear(&reading->body);
    reading->expect(reader);
    reading->messages++;
    return 1;
}

static bool transcribe(struct input input, bool split, struct buf *transcript)
{
    bool replies = input.size > 1 && memcmp(input.data, "HT", 2) == 0;
    struct reading reading = {.expect = replies ? http_reader_expect_reply : http_reader_expect_request,
                              .transcript = transcript};
    reading.expect(&reading.reader);
    int r = 0;
    while (r > 0 || (r == 0 && input_feed(&input, split, &reading.in)))
        r = read_message(&reading);
    buf_printf(transcript, "%d", r);
    http_reader_done(&reading.reader);
    buf_done(&reading.in);
    buf_done(&reading.body);
    return r == 0 && reading.messages > 0;
}

static bool run(struct input input)
{
    cleanup_buf struct buf whole = {0}, split = {0};
    bool accepted = transcribe(input, false, &whole);
    transcribe(input, true, &split);
    check(bufs_equal(&whole, &split));
    return accepted;
}

static const struct input seeds[] = {
    SEED("GET /a?b=c HTTP/1.1\r\nHost: x\r\nEmpty:\r\n\r\nPOST / HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi"),
    SEED("PUT /f HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nhi\r\n0\r\nTrailer: t\r\n\r\n"),
    SEED("GET /ws HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"),
    SEED("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\nx"),
    SEED("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"),
};

FUZZ_TARGET(http)
