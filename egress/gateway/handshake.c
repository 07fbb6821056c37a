#include "egress/gateway/handshake.h"

#include <arpa/inet.h>

#include "common/encoding.h"

#define SOCKS 5
#define SOCKS_CONNECT 1
#define LOGIN_VERSION 1

enum stage {
    STAGE_BEGIN,
    STAGE_METHOD,
    STAGE_LOGIN,
    STAGE_REPLY
};

enum {
    METHOD_NONE = 0,
    METHOD_PASSWORD = 2
};

enum {
    ADDRESS_IPV4 = 1,
    ADDRESS_NAME = 3,
    ADDRESS_IPV6 = 4
};

#define PUT_BYTES(out, ...) buf_append(out, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

static void put_counted(struct buf *out, const char *text)
{
    PUT_BYTES(out, (uint8_t)strlen(text));
    buf_puts(out, text);
}

static void put_request(struct buf *out, const struct endpoint *to)
{
    PUT_BYTES(out, SOCKS, SOCKS_CONNECT, 0, to->address ? ADDRESS_IPV4 : ADDRESS_NAME);
    if (to->address)
        buf_append(out, &(uint32_t){htonl(to->address)}, sizeof(uint32_t));
    else
        put_counted(out, to->host);
    buf_append(out, &(uint16_t){htons(to->port)}, sizeof(uint16_t));
}

static int read_socks_reply(struct buf *in, struct error *err)
{
    static const char *const failures[] = {
        [2] = "its rules forbid it",
        [3] = "the network is unreachable",
        [4] = "the host is unreachable",
        [5] = "the connection was refused",
        [6] = "it timed out",
    };
    const uint8_t *bytes = (const uint8_t *)buf_data(in);
    if (bytes[1] != 0)
        return error_say(err, ECONNREFUSED, "it does not connect: %s",
                         (bytes[1] < ARRAY_SIZE(failures) ? failures[bytes[1]] : NULL) ?: "it failed");
    if (in->size < 5)
        return 0;
    size_t size = 6 + (bytes[3] == ADDRESS_NAME ? 1U + bytes[4] : bytes[3] == ADDRESS_IPV6 ? 16U : 4U);
    if (in->size < size)
        return 0;
    buf_consume(in, size);
    return 1;
}

static int advance_socks(struct handshake *handshake, struct stream *stream, struct error *err)
{
    const struct proxy *proxy = handshake->proxy;
    if (handshake->stage == STAGE_BEGIN && proxy->username)
        PUT_BYTES(&stream->out, SOCKS, 2, METHOD_NONE, METHOD_PASSWORD);
    else if (handshake->stage == STAGE_BEGIN)
        PUT_BYTES(&stream->out, SOCKS, 1, METHOD_NONE);
    handshake->stage = MAX(handshake->stage, STAGE_METHOD);

    for (; stream->in.size >= 2; buf_consume(&stream->in, 2)) {
        const uint8_t *bytes = (const uint8_t *)buf_data(&stream->in);
        if (handshake->stage != STAGE_LOGIN && bytes[0] != SOCKS)
            return error_say(err, EPROTO, "it does not speak SOCKS5");
        if (handshake->stage == STAGE_REPLY)
            return read_socks_reply(&stream->in, err);
        if (handshake->stage == STAGE_METHOD && bytes[1] == METHOD_PASSWORD && proxy->username) {
            PUT_BYTES(&stream->out, LOGIN_VERSION);
            put_counted(&stream->out, proxy->username);
            put_counted(&stream->out, proxy->password);
            handshake->stage = STAGE_LOGIN;
        } else if (bytes[1] == 0) {
            put_request(&stream->out, handshake->to);
            handshake->stage = STAGE_REPLY;
        } else {
            return error_say(err, EACCES,
                             proxy->username ? "it refuses the user name and password"
                                             : "it wants a user name and password");
        }
    }
    return 0;
}

static void put_connect(struct buf *out, const struct proxy *proxy, const struct endpoint *to)
{
    const char *host = to->address ? ipv4_format(to->address, (char[ADDRESS_TEXT_SIZE]){0}) : to->host;
    buf_printf(out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n", host, to->port, host, to->port);
    if (proxy->username) {
        cleanup_free char *pair = xasprintf("%s:%s", proxy->username, proxy->password);
        buf_puts(out, "Proxy-Authorization: Basic ");
        base64_encode(out, pair, strlen(pair));
        buf_puts(out, "\r\n");
    }
    buf_puts(out, "\r\n");
}

static int advance_http(struct handshake *handshake, struct stream *stream, struct error *err)
{
    if (handshake->stage == STAGE_BEGIN) {
        put_connect(&stream->out, handshake->proxy, handshake->to);
        http_reader_expect_reply(&handshake->reply);
        handshake->stage = STAGE_REPLY;
    }
    int r = http_read_head(&handshake->reply, &stream->in, err);
    if (r > 0 && handshake->reply.head.status / 100 != 2)
        return error_say(err, ECONNREFUSED, "it answers %d", handshake->reply.head.status);
    return r;
}

int handshake_advance(struct handshake *handshake, struct stream *stream, struct error *err)
{
    int r = handshake->proxy->http ? advance_http(handshake, stream, err) : advance_socks(handshake, stream, err);
    stream_kick(stream);
    return r == 0 && stream->eof ? error_say(err, ECONNRESET, "it closed the connection") : r;
}

void handshake_done(struct handshake *handshake)
{
    http_reader_done(&handshake->reply);
}
