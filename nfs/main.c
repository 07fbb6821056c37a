/* It has one client, and holds one call or one reply at a time. A VM's connection may die without a word at a snapshot,
 * so a newcomer that shows the key takes the client's place. */
#include <endian.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "envd/protocol.h"
#include "nfs/confine.h"
#include "nfs/exporter.h"
#include "nfs/procedures.h"
#include "nfs/rpc.h"

#define MARK_SIZE sizeof(uint32_t)

_Static_assert(NFS_TRANSFER_MAX + KIB(1) <= ENVD_RECORD_MAX, "a record must hold a transfer and its head");

struct peer {
    int fd;
    struct buf in, out;
};

static void drop(struct peer *peer)
{
    close_fd(&peer->fd);
    buf_done(&peer->in);
    buf_done(&peer->out);
}

/* Returns 1 once `in` holds at least that much, and reads no further. */
static int receive(struct peer *peer, size_t size)
{
    if (peer->in.size >= size)
        return 1;
    size_t wanted = size - peer->in.size;
    ssize_t received = recv(peer->fd, buf_reserve(&peer->in, wanted), wanted, 0);
    if (received <= 0)
        return received < 0 && errno == EAGAIN ? 0 : -ECONNRESET;
    peer->in.size += (size_t)received;
    return peer->in.size == size;
}

static int answer(struct peer *client)
{
    int r = receive(client, MARK_SIZE);
    if (r <= 0)
        return r;
    size_t size = xdr_get32(&(struct xdr){buf_data(&client->in), MARK_SIZE, false}) ^ ENVD_RECORD_WHOLE;
    r = size > ENVD_RECORD_MAX ? -EMSGSIZE : receive(client, MARK_SIZE + size);
    if (r <= 0)
        return r;

    xdr_put32(&client->out, 0);
    r = rpc_answer((struct xdr){buf_data(&client->in) + MARK_SIZE, size, false}, &client->out);
    uint32_t mark = htobe32(ENVD_RECORD_WHOLE | (uint32_t)(client->out.size - MARK_SIZE));
    memcpy(buf_data(&client->out), &mark, MARK_SIZE);
    buf_consume(&client->in, client->in.size);
    return r;
}

static int advance(struct peer *client)
{
    int r = client->out.size == 0 ? answer(client) : 0;
    if (r < 0 || client->out.size == 0)
        return r;
    ssize_t sent = send(client->fd, buf_data(&client->out), client->out.size, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? 0 : -errno;
    buf_consume(&client->out, (size_t)sent);
    return 0;
}

static void admit(struct peer *newcomer, const char *key, struct peer *client)
{
    int r = receive(newcomer, strlen(key));
    if (r > 0 && CRYPTO_memcmp(buf_data(&newcomer->in), key, strlen(key)) == 0) {
        drop(client);
        client->fd = take_fd(&newcomer->fd);
    }
    if (r != 0)
        drop(newcomer);
}

static _Noreturn void serve(const char *key)
{
    struct peer client = {.fd = -1}, newcomer = {.fd = -1};
    for (;;) {
        struct pollfd waits[] = {
            {client.fd, client.out.size > 0 ? POLLOUT : POLLIN, 0},
            {newcomer.fd, POLLIN, 0},
            {EXPORTER_LISTENER, POLLIN, 0},
        };
        poll(waits, ARRAY_SIZE(waits), -1);
        if (waits[0].revents && advance(&client) < 0)
            drop(&client);
        if (waits[1].revents)
            admit(&newcomer, key, &client);
        if (waits[2].revents) {
            drop(&newcomer);
            newcomer.fd = accept4(EXPORTER_LISTENER, NULL, NULL, SOCK_NONBLOCK);
        }
    }
}

static int prepare(const char *key, const char *secret, struct error *err)
{
    if (isempty(key) || isempty(secret))
        return error_say(err, EINVAL, "alcove starts this program for each volume of a VM");
    if (fchdir(EXPORTER_ROOT) < 0 || close_range(EXPORTER_LISTENER + 1, ~0U, 0) < 0)
        return error_set(err, errno, "enter the volume");
    prctl(PR_SET_NAME, EXPORTER_NAME);
    umask(0);
    int r = nodes_init(secret, err); /* Which has OpenSSL read its files while it can. */
    return r < 0 ? r : confine_to_volume(err);
}

int main(void)
{
    struct error err;
    const char *key = getenv(EXPORTER_KEY);
    if (prepare(key, getenv(EXPORTER_SECRET), &err) < 0) {
        fputs(err.message, stderr);
        return 1;
    }
    fputc('\0', stderr);
    /* A descriptor on another filesystem would be a way out. */
    for (int fd = 0; fd <= EXPORTER_ROOT; fd++)
        close(fd);
    serve(key);
}
