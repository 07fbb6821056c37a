#include "egress/gateway/sniff.h"

#include <openssl/err.h>
#include <strings.h>

#include "common/tls.h"

#define SERVER_NAME_AT 5 /* After the list's length, the type of name, and the name's length. */

struct hello {
    bool whole;
    char *name;
};

static int on_client_hello(SSL *ssl, int *alert, void *data)
{
    struct hello *hello = SSL_get_app_data(ssl);
    const unsigned char *list;
    size_t size;
    /* A list with a second name fails the test of the length, since servers could differ on which one counts. */
    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &size) || size <= SERVER_NAME_AT ||
        list[2] != TLSEXT_NAMETYPE_host_name || (size_t)(list[3] << 8 | list[4]) != size - SERVER_NAME_AT ||
        host_name_parse((const char *)list + SERVER_NAME_AT, size - SERVER_NAME_AT, hello->name) < 0)
        hello->name[0] = '\0';
    hello->whole = true;
    return SSL_CLIENT_HELLO_RETRY;
}

/* OpenSSL reads the hello, across records if need be, and is stopped before it answers. */
static enum speech sniff_tls(const struct buf *bytes, char name[static HOST_NAME_SIZE])
{
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_server_method());
        SSL_CTX_set_client_hello_cb(context, on_client_hello, NULL);
    }
    struct hello hello = {.name = name};
    SSL *ssl = SSL_new(context);
    BIO *in = BIO_new_mem_buf(buf_data(bytes), (int)bytes->size);
    if (!ssl || !in)
        abort();
    BIO_set_mem_eof_return(in, -1);
    SSL_set_bio(ssl, in, BIO_new(BIO_s_null()));
    SSL_set_app_data(ssl, &hello);
    ERR_clear_error();
    bool waiting = SSL_get_error(ssl, SSL_accept(ssl)) == SSL_ERROR_WANT_READ;
    SSL_free(ssl);
    ERR_clear_error();
    return hello.whole ? SPEECH_TLS : waiting ? SPEECH_UNCLEAR : SPEECH_OTHER;
}

int request_host(const struct http_head *head, char name[static HOST_NAME_SIZE])
{
    size_t count = 0;
    for (size_t i = 0; i < head->header_count; i++)
        count += strcasecmp(head->headers[i].name, "Host") == 0;
    const char *host = http_header(head, "Host") ?: "", *port = strchrnul(host, ':');
    if ((*port && port[1 + strspn(port + 1, "0123456789")]) || host_name_parse(host, (size_t)(port - host), name) < 0)
        name[0] = '\0';
    /* A target with a host of its own overrides the header. */
    bool to_origin = (head->path[0] == '/' || streq(head->path, "*")) && !streq(head->method, "CONNECT");
    return count <= 1 && to_origin ? 0 : -EBADMSG;
}

enum speech sniff(const struct buf *bytes, char name[static HOST_NAME_SIZE])
{
    name[0] = '\0';
    if (bytes->size > 0 && buf_data(bytes)[0] == SSL3_RT_HANDSHAKE)
        return sniff_tls(bytes, name);

    struct buf view = *bytes;
    struct http_reader reader = {0};
    http_reader_expect_request(&reader);
    int r = http_read_head(&reader, &view, NULL);
    if (r > 0 && (r = request_host(&reader.head, name)) >= 0)
        r = 1;
    http_reader_done(&reader);
    if (r < 0)
        name[0] = '\0';
    return r > 0 ? SPEECH_HTTP : r == 0 ? SPEECH_UNCLEAR : SPEECH_OTHER;
}
