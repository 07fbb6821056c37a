#include "server/cluster/peers.h"

#include <netinet/tcp.h>
#include <openssl/x509v3.h>

#include "common/authority.h"
#include "common/listener.h"
#include "common/tls.h"
#include "server/address.h"

#define CERTIFICATE_DAYS 3650 /* Its key never leaves this process. */
#define IDLE_MAX 256
#define IDLE_TIME SECONDS(60)
#define KEEPALIVE_SECONDS 10

struct idle {
    struct peers *peers;
    char node[ID_SIZE];
    struct stream *stream;
    struct timer *timer;
    TAILQ_ENTRY(idle) link;
};

struct peers {
    struct engine *engine;
    SSL_CTX *server, *client;
    struct listener *listener;
    peer_callback *on_peer;
    void *data;
    TAILQ_HEAD(idle_list, idle) idle; /* Newest first. */
    size_t idle_count;
};

/* Accepted sockets inherit these. */
static void tune(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_SECONDS / 2}, sizeof(int));
}

/* One certificate serves both ends, and the authority signs nothing else. */
static bool equip(SSL_CTX *context, X509 *certificate, EVP_PKEY *key, const char *authority)
{
    bool ready = tls_trust(context, authority) == 1 && SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1) &&
                 SSL_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER) &&
                 SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) && SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return ready;
}

static int make_contexts(struct peers *peers, struct error *err)
{
    struct authority authority = {0};
    const char *pem = cluster_authority(peers->engine);
    int r = authority_parse(pem, &authority, err);
    if (r < 0)
        return r;
    cleanup_free char *trusted = authority_public_part(pem), *name = xstrdup(cluster_self(peers->engine)->id);
    CLEANUP(EVP_PKEY_free) EVP_PKEY *key = authority_new_key();
    CLEANUP(X509_free) X509 *certificate = authority_issue(&authority, key, (char *[]){name, NULL}, CERTIFICATE_DAYS);
    authority_done(&authority);
    peers->server = tls_server_context();
    peers->client = tls_client_context();
    if (!certificate || !equip(peers->server, certificate, key, trusted) ||
        !equip(peers->client, certificate, key, trusted))
        return error_say(err, EIO, "cannot make this node's certificate");
    return 0;
}

static void on_accept(void *data, int fd)
{
    const struct peers *peers = data;
    peers->on_peer(peers->data, tls_accept(stream_new_socket(fd), peers->server));
}

int peers_open(struct engine *engine, int fd, peer_callback *on_peer, void *data, struct peers **ret, struct error *err)
{
    struct peers *peers = *ret = xzalloc(sizeof(*peers));
    *peers = (struct peers){.engine = engine, .on_peer = on_peer, .data = data};
    TAILQ_INIT(&peers->idle);
    tune(fd);
    peers->listener = listener_new(fd, on_accept, peers);
    return make_contexts(peers, err);
}

void peers_close(struct peers *peers)
{
    listener_free(TAKE(peers->listener));
}

static struct stream *take_idle(struct idle *idle)
{
    struct stream *stream = idle->stream;
    TAILQ_REMOVE(&idle->peers->idle, idle, link);
    idle->peers->idle_count--;
    timer_free(idle->timer);
    free(idle);
    stream_set_owner(stream, NULL, NULL);
    return stream;
}

static void drop_idle(void *data)
{
    stream_free(take_idle(data));
}

static void on_idle_news(void *data)
{
    struct idle *idle = data;
    if (idle->stream->gone || idle->stream->in.size > 0)
        drop_idle(idle);
}

void peers_keep(struct peers *peers, const char *node, struct stream *stream)
{
    if (stream->shutdown) {
        stream_free(stream);
        return;
    }
    if (peers->idle_count == IDLE_MAX)
        drop_idle(TAILQ_LAST(&peers->idle, idle_list));
    struct idle *idle = xzalloc(sizeof(*idle));
    *idle = (struct idle){.peers = peers, .stream = stream, .timer = timer_new(drop_idle, idle)};
    TEXT_COPY(idle->node, node);
    timer_start(idle->timer, IDLE_TIME);
    stream_set_owner(stream, on_idle_news, idle);
    buf_trim(&stream->in);
    buf_trim(&stream->out);
    TAILQ_INSERT_HEAD(&peers->idle, idle, link);
    peers->idle_count++;
}

static bool is_self(const struct peers *peers, const char *node)
{
    return streq(node, cluster_self(peers->engine)->id);
}

static struct stream *dial_self(const struct peers *peers)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return NULL;
    peers->on_peer(peers->data, stream_new_socket(ends[1]));
    return stream_new_socket(ends[0]);
}

static struct stream *dial(const struct peers *peers, const struct node_record *node)
{
    struct address address;
    if (address_parse(node->address, &address, NULL) < 0)
        return NULL;
    cleanup_close int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address.any, sizeof(address)) < 0 && errno != EINPROGRESS))
        return NULL;
    tune(fd);
    struct stream *stream = tls_connect(stream_new_socket(take_fd(&fd)), peers->client, node->id);
    stream_kick(stream);
    return stream;
}

/* A request that is sent to a node which has gone silent is lost, while one that is not can still go elsewhere. */
struct stream *peers_connect(struct peers *peers, const struct node_record *node)
{
    for (struct idle *idle = TAILQ_FIRST(&peers->idle), *next; idle; idle = next) {
        next = TAILQ_NEXT(idle, link);
        if (streq(idle->node, node->id) && !node_is(node, NODE_SILENT))
            return take_idle(idle);
        if (streq(idle->node, node->id))
            drop_idle(idle);
    }
    return is_self(peers, node->id) ? dial_self(peers) : dial(peers, node);
}

bool peers_have_met(const struct peers *peers, const char *node, const struct stream *stream)
{
    return !stream->gone && (is_self(peers, node) || tls_established(stream));
}
