/* envd's side of the Connect protocol, with methods that echo. The first byte picks the kind of call, and the rest is
 * the body. The answer is the same however the bytes are split, and a stream is whole frames, of which the last ends
 * it. */
#include <endian.h>

#include "envd/rpc.h"
#include "fuzz.h"

#define FRAME_HEADER 5
#define FRAME_END 2

static int echo(struct rpc *rpc, struct error *err)
{
    if (rpc->method->kind == RPC_UNARY)
        json_write(&rpc->reply, rpc->request);
    else
        rpc_send_json(rpc, json_incref(rpc->request));
    if (rpc->method->kind == RPC_SERVER_STREAM)
        rpc_end(rpc, NULL);
    return 0;
}

static const struct rpc_method methods[] = {
    {"Unary", RPC_UNARY, NULL, echo, "a b"},
    {"Down", RPC_SERVER_STREAM, NULL, echo, "a b"},
    {"Up", RPC_CLIENT_STREAM, NULL, echo, "a b"},
};

static void serve(struct http_exchange *exchange, void *method)
{
    rpc_serve(exchange, method);
}

/* Returns the status. */
static int ask(const struct rpc_method *method, struct input body, bool split, struct buf *answer)
{
    cleanup_buf struct buf request = {0}, reply = {0};
    buf_printf(&request, "POST / HTTP/1.1\r\nContent-Type: application/%sjson\r\nContent-Length: %zu\r\n\r\n",
               method->kind == RPC_UNARY ? "" : "connect+", body.size);
    buf_append(&request, body.data, body.size);
    fuzz_converse(serve, (void *)method, (struct input){buf_data(&request), request.size}, split, &reply);

    struct http_reader reader = {0};
    http_reader_expect_reply(&reader);
    check(http_read_head(&reader, &reply, NULL) == 1 && http_read_body(&reader, &reply, answer, NULL) == 1);
    int status = reader.head.status;
    http_reader_done(&reader);
    return status;
}

static bool stream_succeeded(struct buf *frames)
{
    for (;;) {
        uint32_t size;
        check(frames->size >= FRAME_HEADER);
        memcpy(&size, buf_data(frames) + 1, sizeof(size));
        size = be32toh(size);
        check(size <= frames->size - FRAME_HEADER);
        cleanup_json json_t *message = json_loadb(buf_data(frames) + FRAME_HEADER, size, 0, NULL);
        char flags = *buf_data(frames);
        buf_consume(frames, FRAME_HEADER + size);
        check(json_is_object(message) && flags == (frames->size == 0 ? FRAME_END : 0));
        if (frames->size == 0)
            return !json_object_get(message, "error");
    }
}

static bool run(struct input input)
{
    if (input.size == 0)
        return false;
    const struct rpc_method *method = &methods[(unsigned char)*input.data % ARRAY_SIZE(methods)];
    struct input body = {input.data + 1, input.size - 1};
    cleanup_buf struct buf whole = {0}, split = {0};
    int status = ask(method, body, false, &whole);
    check(ask(method, body, true, &split) == status && bufs_equal(&whole, &split));
    check(status == 200 || method->kind == RPC_UNARY);
    return method->kind == RPC_UNARY ? status == 200 : stream_succeeded(&whole);
}

static const struct input seeds[] = {
    SEED("\0{\"a\":[1,\"\\u00e9\"],\"c\":null}"),
    SEED("\1\0\0\0\0\7{\"a\":1}"),
    SEED("\2\0\0\0\0\2{}\0\0\0\0\0\0\0\0\0\10{\"b\":{}}"),
};

FUZZ_TARGET(connect)
