#include "envd/relay.h"

#include <endian.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h> /* After <sys/socket.h>, which it needs. */

#include "common/clock.h"
#include "common/file.h"
#include "envd/protocol.h"

#define CLIENTS_MAX 4 /* The kernel has one connection, and another while it mounts. */
#define REDIAL_DELAY 20

/* Waits are counted in ticks, not read off the clock, which leaps when the VM has been paused. A hold ends by itself
 * because envd's loop, which should end it, may have touched the volume. */
#define DRAIN_TICK 1
#define DRAIN_TICKS 2000
#define HOLD_TICK 10
#define HOLD_TICKS 1000

struct record {
    uint32_t mark;
    char body[ENVD_RECORD_MAX];
};

struct relay {
    char *key;
    int host;
    struct pollfd waits[1 + CLIENTS_MAX]; /* The listener comes first. */
    struct record call, reply;
};

static atomic_bool held;
static atomic_int under_way;

void relays_hold(bool on)
{
    held = on;
    for (int tick = 0; on && under_way > 0 && tick < DRAIN_TICKS; tick++)
        clock_sleep(DRAIN_TICK);
}

static void begin_call(void)
{
    for (int tick = 0;; tick++) {
        under_way++;
        if (!held)
            return;
        under_way--;
        clock_sleep(HOLD_TICK);
        if (tick == HOLD_TICKS)
            held = false;
    }
}

static size_t body_size(const struct record *record)
{
    return be32toh(record->mark) ^ ENVD_RECORD_WHOLE;
}

/* Not with MSG_WAITALL, which vsock refuses for more than its buffer holds. */
static bool receive_all(int fd, void *data, size_t size)
{
    for (ssize_t received; size > 0; data = (char *)data + received, size -= (size_t)received)
        if ((received = TEMP_FAILURE_RETRY(recv(fd, data, size, 0))) <= 0)
            return false;
    return true;
}

static bool receive_record(int fd, struct record *record)
{
    return receive_all(fd, &record->mark, sizeof(record->mark)) && body_size(record) <= sizeof(record->body) &&
           receive_all(fd, record->body, body_size(record));
}

static bool send_record(int fd, const struct record *record)
{
    return write_all(fd, record, sizeof(record->mark) + body_size(record)) >= 0;
}

static bool dial(struct relay *relay)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = envd_volume_port(relay->key)};
    relay->host = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return relay->host >= 0 && connect(relay->host, (struct sockaddr *)&address, sizeof(address)) == 0 &&
           write_all(relay->host, relay->key, strlen(relay->key)) >= 0;
}

static bool ask_host(struct relay *relay)
{
    begin_call();
    bool answered = (relay->host >= 0 || dial(relay)) && send_record(relay->host, &relay->call) &&
                    receive_record(relay->host, &relay->reply);
    under_way--;
    if (!answered)
        close_fd(&relay->host);
    return answered;
}

static bool pass_call(struct relay *relay, int client)
{
    if (!receive_record(client, &relay->call))
        return false;
    while (!ask_host(relay))
        clock_sleep(REDIAL_DELAY);
    return send_record(client, &relay->reply);
}

static void *run(void *data)
{
    struct relay *relay = data;
    struct pollfd *listener = relay->waits, *end = relay->waits + ARRAY_SIZE(relay->waits);
    for (;;) {
        struct pollfd *vacancy = NULL;
        for (struct pollfd *client = listener + 1; client < end; client++) {
            if (client->revents && !pass_call(relay, client->fd))
                close_fd(&client->fd);
            if (client->fd < 0)
                vacancy = client;
        }
        if (vacancy && listener->revents)
            *vacancy = (struct pollfd){accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC), POLLIN, 0};
        listener->events = vacancy ? POLLIN : 0;
        TEMP_FAILURE_RETRY(poll(relay->waits, ARRAY_SIZE(relay->waits), -1));
    }
    return NULL;
}

int relay_start(int listener, const char *key, struct error *err)
{
    struct relay *relay = xzalloc(sizeof(*relay));
    relay->key = xstrdup(key);
    relay->host = -1;
    for (size_t i = 0; i < ARRAY_SIZE(relay->waits); i++)
        relay->waits[i].fd = i == 0 ? listener : -1;
    pthread_t thread;
    int r = pthread_create(&thread, NULL, run, relay);
    if (r == 0)
        return 0;
    close(listener);
    free(relay->key);
    free(relay);
    return error_set(err, r, "start a thread");
}
