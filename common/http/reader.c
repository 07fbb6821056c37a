#include "common/http/reader.h"

#include <strings.h>

/* Trailers come through the same callbacks as headers, and are dropped. */
static int on_text(llhttp_t *parser, const char *text, size_t size)
{
    struct http_reader *reader = parser->data;
    if (!reader->in_body)
        buf_append(&reader->strings, text, size);
    return 0;
}

static int on_text_complete(llhttp_t *parser)
{
    return on_text(parser, "", 1);
}

static int on_value_complete(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    if (!reader->in_body)
        reader->head.header_count++;
    return on_text_complete(parser);
}

static int on_head_complete(llhttp_t *parser)
{
    return HPE_PAUSED;
}

/* Chunks' extensions and trailers count against no limit on the body, so they have one of their own. */
static bool framing_fits(struct http_reader *reader, const char *end)
{
    reader->framing_size += (size_t)(end - reader->framing);
    return reader->framing_size <= HTTP_HEAD_MAX;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct http_reader *reader = parser->data;
    if (!framing_fits(reader, data))
        return -1;
    reader->framing_size = 0;
    reader->framing = data + size;
    buf_append(reader->body, data, size);
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    reader->complete = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = on_text,
    .on_url_complete = on_text_complete,
    .on_header_field = on_text,
    .on_header_field_complete = on_text_complete,
    .on_header_value = on_text,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

void http_reader_done(struct http_reader *reader)
{
    buf_done(&reader->strings);
    free(reader->head.headers);
    *reader = (struct http_reader){0};
}

static void expect(struct http_reader *reader, llhttp_type_t type)
{
    http_reader_done(reader);
    llhttp_init(&reader->parser, type, &settings);
    reader->parser.data = reader;
}

void http_reader_expect_request(struct http_reader *reader)
{
    expect(reader, HTTP_REQUEST);
}

void http_reader_expect_reply(struct http_reader *reader)
{
    expect(reader, HTTP_RESPONSE);
}

/* Returns 1 if a callback paused the parser, and 0 if it took all `size` bytes. */
static int feed(struct http_reader *reader, struct buf *in, size_t size, struct error *err)
{
    if (size == 0)
        return 0;
    llhttp_errno_t result = llhttp_execute(&reader->parser, buf_data(in), size);
    if (result == HPE_OK) {
        buf_consume(in, size);
        return 0;
    }
    if (result != HPE_PAUSED)
        return error_say(err, EBADMSG, "malformed HTTP: %s", llhttp_get_error_reason(&reader->parser));
    buf_consume(in, (size_t)(llhttp_get_error_pos(&reader->parser) - buf_data(in)));
    llhttp_resume(&reader->parser);
    return 1;
}

static char *next_string(char **cursor)
{
    char *string = *cursor;
    size_t size = strlen(string);
    *cursor += size + 1;
    while (size > 0 && (string[size - 1] == ' ' || string[size - 1] == '\t'))
        string[--size] = '\0';
    return string;
}

static int finish_head(struct http_reader *reader, struct error *err)
{
    const llhttp_t *parser = &reader->parser;
    struct http_head *head = &reader->head;
    bool request = parser->type == HTTP_REQUEST;
    if (parser->http_major != 1)
        return error_say(err, EBADMSG, "only HTTP/1.1 and 1.0 are served");
    if (head->header_count > HTTP_HEADERS_MAX)
        return error_say(err, E2BIG, "more than %d headers", HTTP_HEADERS_MAX);
    if (parser->content_length > INT64_MAX)
        return error_say(err, EBADMSG, "Content-Length is out of range");

    char *cursor = buf_data(&reader->strings);
    if (request) {
        char *target = next_string(&cursor);
        head->method = llhttp_method_name(parser->method);
        head->path = strsep(&target, "?");
        head->query = target;
    }
    head->headers = xzalloc(head->header_count * sizeof(*head->headers));
    for (size_t i = 0, encodings = 0; i < head->header_count; i++) {
        struct http_header *header = &head->headers[i];
        header->name = next_string(&cursor);
        header->value = next_string(&cursor);
        if (isempty(header->name))
            return error_say(err, EBADMSG, "a header has no name");
        if (strcasecmp(header->name, "Transfer-Encoding") == 0 &&
            (encodings++ > 0 || strcasecmp(header->value, "chunked") != 0))
            return error_say(err, EBADMSG, "the only transfer encoding served is chunked");
    }

    if (parser->http_minor == 0 && (parser->flags & F_CHUNKED))
        return error_say(err, EBADMSG, "HTTP/1.0 has no chunks");

    head->status = parser->status_code;
    head->http10 = parser->http_minor == 0;
    head->keep_alive = !head->http10 && llhttp_should_keep_alive(parser);
    bool counted = (parser->flags & F_CONTENT_LENGTH) || (request && !(parser->flags & F_CHUNKED));
    head->length = counted ? (int64_t)parser->content_length : HTTP_LENGTH_UNKNOWN;
    if (!request && (head->status < 200 || head->status == 204 || head->status == 304))
        head->length = 0;
    reader->complete = head->length == 0;
    reader->in_body = true;
    return 1;
}

int http_read_head(struct http_reader *reader, struct buf *in, struct error *err)
{
    size_t before = in->size;
    int r = feed(reader, in, MIN(in->size, HTTP_HEAD_MAX - reader->head_size), err);
    reader->head_size += before - in->size;
    if (r == 0 && reader->head_size == HTTP_HEAD_MAX)
        return error_say(err, E2BIG, "the head is larger than %d KiB", (int)(HTTP_HEAD_MAX >> 10));
    return r <= 0 ? r : finish_head(reader, err);
}

/* It has no framing to parse, and so need not be copied. */
static int read_counted_body(struct http_reader *reader, struct buf *in, struct buf *body)
{
    size_t size = (size_t)MIN((int64_t)in->size, reader->head.length - reader->counted);
    buf_move(body, in, size);
    reader->counted += (int64_t)size;
    reader->complete = reader->counted == reader->head.length;
    return reader->complete;
}

int http_read_body(struct http_reader *reader, struct buf *in, struct buf *body, struct error *err)
{
    if (reader->complete)
        return 1;
    if (reader->head.length != HTTP_LENGTH_UNKNOWN)
        return read_counted_body(reader, in, body);
    reader->body = body;
    const char *end = (reader->framing = buf_data(in)) + in->size;
    int r = feed(reader, in, in->size, err);
    if (r < 0 ? reader->framing_size > HTTP_HEAD_MAX : !framing_fits(reader, end - in->size))
        return error_say(err, EBADMSG, "a chunk's extensions, or the trailers, are larger than %d KiB",
                         (int)(HTTP_HEAD_MAX >> 10));
    return r;
}

bool http_body_ends_at_eof(const struct http_reader *reader)
{
    return llhttp_message_needs_eof(&reader->parser);
}

const char *http_header(const struct http_head *head, const char *name)
{
    for (size_t i = 0; i < head->header_count; i++)
        if (strcasecmp(head->headers[i].name, name) == 0)
            return head->headers[i].value;
    return NULL;
}

bool http_has_type(const struct http_head *head, const char *type)
{
    const char *value = http_header(head, "Content-Type");
    return value && strcspn(value, "; \t") == strlen(type) && strncasecmp(value, type, strlen(type)) == 0;
}
