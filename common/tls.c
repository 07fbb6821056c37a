/* OpenSSL reads and writes the inner stream's buffers through a BIO of ours. Plain text stays in `out` for as long as
 * about as much is waiting in the inner stream, so that an empty `out` means "sent" here as it does on a socket. */
#include "common/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#define RECORD_SIZE ((size_t)KIB(16))

struct tls_stream {
    struct stream stream;
    struct stream *inner;
    SSL *ssl;
    size_t encrypted; /* How much of `out` has gone into the inner stream. */
    const char *failure;
};

static const unsigned char only_http11[] = "\x08http/1.1";

static int bio_read(BIO *bio, char *data, size_t room, size_t *ret_size)
{
    struct stream *inner = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *ret_size = MIN(room, inner->in.size);
    memcpy(data, buf_data(&inner->in), *ret_size);
    buf_consume(&inner->in, *ret_size);
    if (*ret_size == 0)
        BIO_set_retry_read(bio); /* Also at the end, which decrypt() tells by itself. */
    return *ret_size > 0;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *ret_size)
{
    struct stream *inner = BIO_get_data(bio);
    if (!inner->shutdown)
        buf_append(&inner->out, data, size);
    *ret_size = size;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *bio_new(struct stream *inner)
{
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = BIO_new(method);
    if (!bio)
        abort();
    BIO_set_data(bio, inner);
    BIO_set_init(bio, 1);
    return bio;
}

static void fail(struct tls_stream *self, const char *why)
{
    if (self->failure)
        return;
    self->failure = why;
    self->stream.gone = self->stream.eof = self->stream.broken = true;
    self->inner->shutdown = true; /* After the alert, if there is one. */
}

static void fail_by_openssl(struct tls_stream *self)
{
    long verdict = SSL_get_verify_result(self->ssl);
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    if (verdict != X509_V_OK && SSL_get_verify_mode(self->ssl) != SSL_VERIFY_NONE)
        reason = X509_verify_cert_error_string(verdict);
    fail(self, reason ? reason : "TLS failed");
    ERR_clear_error();
}

/* Many peers close without a close_notify. The protocols above know a cut message by its own framing. */
static void decrypt(struct tls_stream *self)
{
    struct stream *stream = &self->stream, *inner = self->inner;
    while (!stream->eof && stream->in.size < STREAM_WINDOW) {
        /* A peer can ask for answers, such as new keys, and never read them. */
        if (inner->out.size > 4 * STREAM_WINDOW)
            break;
        size_t size;
        if (SSL_read_ex(self->ssl, stream_scratch(), RECORD_SIZE, &size)) {
            buf_append(&stream->in, stream_scratch(), size);
            continue;
        }
        int error = SSL_get_error(self->ssl, 0);
        if (error == SSL_ERROR_WANT_READ && !inner->eof)
            break;
        if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN)
            fail_by_openssl(self);
        else if (!tls_established(stream))
            fail(self, "the connection ended during the handshake");
        else
            stream->broken = error == SSL_ERROR_WANT_READ && inner->broken;
        stream->gone = stream->eof = true;
    }
    stream->gone |= inner->gone;
}

static void encrypt(struct tls_stream *self)
{
    struct stream *stream = &self->stream, *inner = self->inner;
    bool usable = !self->failure && !inner->closed;
    while (usable && tls_established(stream) && self->encrypted < stream->out.size && !stream_congested(inner)) {
        size_t size = MIN(stream->out.size - self->encrypted, RECORD_SIZE);
        usable = SSL_write_ex(self->ssl, buf_data(&stream->out) + self->encrypted, size, &size);
        if (usable)
            self->encrypted += size;
        else
            fail_by_openssl(self);
    }
    if (!usable)
        self->encrypted = stream->out.size;

    if (stream->shutdown && self->encrypted == stream->out.size && !inner->shutdown) {
        if (!stream->reset && tls_established(stream))
            SSL_shutdown(self->ssl);
        inner->shutdown = true;
        inner->reset = stream->reset;
    }
    size_t sent = self->encrypted - MIN(self->encrypted, inner->out.size);
    buf_consume(&stream->out, sent);
    self->encrypted -= sent;
    stream->closed = inner->closed;
}

/* Returns whether the owner should hear of it. */
static bool advance(struct tls_stream *self)
{
    struct stream *stream = &self->stream, before = *stream;
    bool established = tls_established(stream);
    ERR_clear_error();
    decrypt(self);
    encrypt(self);
    if (stream->in.size == 0 && stream->out.size == 0) {
        buf_trim(&self->inner->in);
        buf_trim(&self->inner->out);
    }
    stream_kick(self->inner);
    return stream->in.size != before.in.size || stream->out.size != before.out.size || stream->gone != before.gone ||
           stream->eof != before.eof || stream->closed != before.closed || tls_established(stream) != established;
}

static void tls_sync(void *data)
{
    struct tls_stream *self = data;
    if (advance(self))
        stream_notify(&self->stream);
}

static void tls_destroy(struct stream *stream)
{
    struct tls_stream *self = (struct tls_stream *)stream;
    self->inner->reset |= stream->reset;
    if (self->failure && !stream->reset) {
        /* The owner hears of a failure before the alert has left, and only that tells the peer what was wrong. */
        stream_set_owner(self->inner, NULL, NULL);
        self->inner->sync.run(self->inner->sync.data);
    }
    SSL_free(self->ssl);
    stream_free(self->inner);
    free(self);
}

static struct tls_stream *wrap(struct stream *inner, SSL_CTX *context)
{
    struct tls_stream *self = xzalloc(sizeof(*self));
    self->stream.sync = (struct task){.run = tls_sync, .data = self};
    self->stream.destroy = tls_destroy;
    self->inner = inner;
    self->ssl = SSL_new(context);
    if (!self->ssl)
        abort();
    BIO *bio = bio_new(inner);
    SSL_set_bio(self->ssl, bio, bio);
    stream_set_owner(inner, tls_sync, self);
    stream_kick(&self->stream);
    return self;
}

struct stream *tls_accept(struct stream *inner, SSL_CTX *context)
{
    struct tls_stream *self = wrap(inner, context);
    SSL_set_accept_state(self->ssl);
    return &self->stream;
}

struct stream *tls_connect(struct stream *inner, SSL_CTX *context, const char *name)
{
    struct tls_stream *self = wrap(inner, context);
    SSL_set_connect_state(self->ssl);
    X509_VERIFY_PARAM *expected = SSL_get0_param(self->ssl);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (name && !X509_VERIFY_PARAM_set1_ip_asc(expected, name) &&
        (!*name || !X509_VERIFY_PARAM_set1_host(expected, name, 0) || !SSL_set_tlsext_host_name(self->ssl, name)))
        fail(self, "the name cannot be verified");
    return &self->stream;
}

SSL *tls_session(const struct stream *stream)
{
    return ((const struct tls_stream *)stream)->ssl;
}

bool tls_established(const struct stream *stream)
{
    /* SSL_is_init_finished() turns false again while a ticket or a new key is half read. */
    return SSL_get_app_data(tls_session(stream));
}

const char *tls_failure(const struct stream *stream)
{
    return ((const struct tls_stream *)stream)->failure;
}

static void on_progress(const SSL *ssl, int where, int result)
{
    if (where & SSL_CB_HANDSHAKE_DONE)
        SSL_set_app_data((SSL *)ssl, (char *)ssl);
}

static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_info_callback(context, on_progress);
    return context;
}

static int choose_protocol(SSL *ssl, const unsigned char **ret, unsigned char *ret_size, const unsigned char *offered,
                           unsigned size, void *data)
{
    int r = SSL_select_next_proto((unsigned char **)ret, ret_size, only_http11, sizeof(only_http11) - 1, offered, size);
    return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

SSL_CTX *tls_server_context(void)
{
    SSL_CTX *context = context_new(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return context;
}

SSL_CTX *tls_client_context(void)
{
    SSL_CTX *context = context_new(TLS_client_method());
    SSL_CTX_set_alpn_protos(context, only_http11, sizeof(only_http11) - 1);
    return context;
}

size_t tls_trust(SSL_CTX *context, const char *pem)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
    BIO *text = BIO_new_mem_buf(pem, -1);
    size_t count = 0;
    for (X509 *certificate; (certificate = PEM_read_bio_X509(text, NULL, NULL, NULL)); X509_free(certificate))
        count += X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
    BIO_free(text);
    ERR_clear_error();
    return count;
}
