#include "native-api/sessions/connect.h"

#include <endian.h>

#include "common/http/server.h"

#define HEADER_SIZE 5
#define FRAME_END 0x02
#define FRAME_MAX KIB(64)

void connect_frame_message(struct buf *out, const json_t *message)
{
    cleanup_buf struct buf frame = {0};
    buf_append(&frame, (char[HEADER_SIZE]){0}, HEADER_SIZE);
    json_write(&frame, message);
    uint32_t size = htobe32((uint32_t)(frame.size - HEADER_SIZE));
    memcpy(buf_data(&frame) + 1, &size, sizeof(size));
    http_frame_body(out, HTTP_LENGTH_UNKNOWN, buf_data(&frame), frame.size);
}

void connect_begin(struct connect_call *call, struct stream *stream, const char *path, const json_t *message, bool only)
{
    call->stream = stream;
    http_reader_expect_reply(&call->reply);
    buf_printf(&stream->out,
               "POST %s HTTP/1.1\r\nHost: envd\r\nContent-Type: application/connect+json\r\n"
               "Transfer-Encoding: chunked\r\n\r\n",
               path);
    connect_frame_message(&stream->out, message);
    if (only)
        http_frame_body(&stream->out, HTTP_LENGTH_UNKNOWN, NULL, 0);
    stream_kick(stream);
}

void connect_done(struct connect_call *call)
{
    stream_free(TAKE(call->stream));
    http_reader_done(&call->reply);
    buf_done(&call->body);
}

static int fail_as_nonsense(struct error *err)
{
    return error_say(err, ECONNRESET, "the sandbox's agent sent something unexpected");
}

static int read_end(const struct connect_frame *frame, struct error *err)
{
    static const struct {
        const char *name;
        int code;
    } codes[] = {
        {"not_found", ENOENT},
        {"invalid_argument", EINVAL},
        {"failed_precondition", EINVAL},
        {"resource_exhausted", EMFILE},
    };
    cleanup_json json_t *end = NULL;
    json_parse_object(frame->data, frame->size, &end, NULL);
    const json_t *failure = json_object_get(end, "error");
    const char *message = json_get_string(failure, "message");
    if (streq(json_get_string(failure, "code"), "unauthenticated"))
        return error_say(err, EINVAL, "the sandbox has no such user");
    int code = ECONNRESET;
    for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
        if (streq(codes[i].name, json_get_string(failure, "code")))
            code = codes[i].code;
    return isempty(message) ? fail_as_nonsense(err) : error_say(err, code, "%s", message);
}

static int take_frame(struct connect_call *call, struct connect_frame *ret, struct error *err)
{
    uint32_t size;
    if (call->body.size < HEADER_SIZE)
        return 0;
    const char *header = buf_data(&call->body);
    memcpy(&size, header + 1, sizeof(size));
    *ret = (struct connect_frame){(uint8_t)header[0], header + HEADER_SIZE, be32toh(size)};
    if (ret->size > FRAME_MAX)
        return fail_as_nonsense(err);
    if (call->body.size - HEADER_SIZE < ret->size)
        return 0;
    call->taken = HEADER_SIZE + ret->size;
    return ret->flags == FRAME_END ? read_end(ret, err) : 1;
}

/* Returns 1 if it has read anything. */
static int read_more(struct connect_call *call, struct error *err)
{
    struct buf *in = &call->stream->in;
    if (in->size == 0)
        return 0;
    stream_kick(call->stream);
    if (call->replying)
        return call->reply.complete || http_read_body(&call->reply, in, &call->body, NULL) < 0 ? fail_as_nonsense(err)
                                                                                               : 1;
    int r = http_read_head(&call->reply, in, NULL);
    call->replying = r > 0;
    if (r > 0 && call->reply.head.status == 404)
        return error_say(err, ENOTSUP,
                         "the sandbox was started by a release of alcove without native commands: "
                         "stop it and start it again");
    return r < 0 || (r > 0 && call->reply.head.status != 200) ? fail_as_nonsense(err) : 1;
}

int connect_read(struct connect_call *call, struct connect_frame *ret, struct error *err)
{
    struct stream *stream = call->stream;
    buf_consume(&call->body, call->taken);
    call->taken = 0;
    for (int more = 1; more > 0;) {
        int r = take_frame(call, ret, err);
        if (r != 0)
            return r;
        more = read_more(call, err);
        if (more < 0)
            return more;
    }
    if (is_shortage(stream->error))
        return error_say(err, EMFILE, "the sandbox has too many open streams");
    if (stream->eof)
        return error_say(err, ECONNRESET, "the stream to the sandbox was cut");
    buf_trim(&call->body);
    buf_trim(&stream->in);
    buf_trim(&stream->out);
    return 0;
}
