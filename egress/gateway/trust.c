#include "egress/gateway/trust.h"

#include "common/authority.h"
#include "common/clock.h"

#define LEAVES 128
#define LEAF_DAYS 30
#define LEAF_REUSE SECONDS(24 * 3600)

static struct state {
    char *authority_pem, *trusted_pem;
    struct authority authority;
    EVP_PKEY *key; /* Of every leaf. */
    SSL_CTX *server, *client;
    struct leaf {
        char *name;
        X509 *certificate;
        int64_t issued_at;
    } leaves[LEAVES];
    size_t next_leaf;
} state;

static void leaf_done(struct leaf *leaf)
{
    free(leaf->name);
    X509_free(leaf->certificate);
}

void trust_configure(const char *authority, const char *trusted)
{
    free(state.authority_pem);
    free(state.trusted_pem);
    authority_done(&state.authority);
    EVP_PKEY_free(state.key);
    SSL_CTX_free(state.server);
    SSL_CTX_free(state.client);
    for (size_t i = 0; i < LEAVES; i++)
        leaf_done(&state.leaves[i]);
    state = (struct state){.authority_pem = xstrdup(authority), .trusted_pem = xstrdup(trusted)};
}

static X509 *certificate_for(const char *name)
{
    for (const struct leaf *leaf = state.leaves; leaf < state.leaves + LEAVES; leaf++)
        if (streq(leaf->name, name) && llabs(clock_wall() - leaf->issued_at) < LEAF_REUSE)
            return leaf->certificate;
    if (!state.authority.key && authority_parse(state.authority_pem, &state.authority, NULL) < 0)
        return NULL;
    struct leaf *leaf = &state.leaves[state.next_leaf++ % LEAVES];
    leaf_done(leaf);
    *leaf = (struct leaf){xstrdup(name),
                          authority_issue(&state.authority, state.key, (char *[]){(char *)name, NULL}, LEAF_DAYS),
                          clock_wall()};
    return leaf->certificate;
}

/* Without a certificate, the handshake fails. */
struct stream *trust_pose_as(struct stream *guest, const char *name)
{
    if (!state.server) {
        state.key = authority_new_key();
        state.server = tls_server_context();
        SSL_CTX_set_num_tickets(state.server, 0);
    }
    struct stream *stream = tls_accept(guest, state.server);
    X509 *certificate = certificate_for(name);
    if (certificate)
        SSL_use_cert_and_key(tls_session(stream), certificate, state.key, NULL, 1);
    return stream;
}

static SSL_CTX *context_trusting(const char *pem)
{
    SSL_CTX *context = tls_client_context();
    tls_trust(context, pem ?: "");
    return context;
}

struct stream *trust_verify(struct stream *server, const char *name, const char *authorities)
{
    CLEANUP(SSL_CTX_free) SSL_CTX *own = authorities ? context_trusting(authorities) : NULL;
    if (!own && !state.client)
        state.client = context_trusting(state.trusted_pem);
    return tls_connect(server, own ?: state.client, name);
}
