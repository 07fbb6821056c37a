/* What keeps a cluster's writers apart: terms, locks, and the outcome of a commit whose connection breaks. */
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/file.h"
#include "store_support.h"

#define RACES 20

static struct error err;

static int write_entry(struct store *member, const char *name)
{
    return store_add_template_entry(member, "ours", name, NULL, 0, &err);
}

static int64_t count_entries(void)
{
    return sql("SELECT COUNT(*) FROM template_entries");
}

TEST(fencing, nothing_that_a_dismissed_node_writes_commits)
{
    use_postgres();
    open_with_tenants();
    struct node_record node, seen;
    struct store *lost = join_as("a", &node), *warden = join_as("b", NULL);
    struct roll roll;
    require_ok(write_entry(lost, "before"), err);
    seen = node;
    node.beat++;
    require_ok(store_beat(lost, &node, true, &roll, &err), err);
    require(roll.count == 2 && !roll.arrivals);
    free(roll.nodes);
    require_int(store_dismiss_node(warden, &seen, NODE_LOST, &err), 0);
    require_int(store_dismiss_node(warden, &node, NODE_LOST, &err), 1);

    require(!store_is_dismissed(lost));
    require_int(write_entry(lost, "after"), -EAGAIN);
    require(store_is_dismissed(lost));
    require_int(store_beat(lost, &node, false, &roll, &err), -EAGAIN);
    free(roll.nodes);
    require_int(count_entries(), 1);
    require_int(sql("SELECT state = 'lost' FROM nodes WHERE id = 'a'"), 1);
}

TEST(fencing, a_second_join_fences_the_first)
{
    use_postgres();
    open_with_tenants();
    struct node_record earlier, later;
    struct store *first = join_as("a", &earlier);
    require_ok(write_entry(first, "before"), err);
    struct store *second = join_as("a", &later);
    require(later.term > earlier.term);
    require_int(write_entry(first, "stale"), -EAGAIN);
    require_int(store_dismiss_node(join_as("b", NULL), &earlier, NODE_LOST, &err), 0);
    require_ok(write_entry(second, "fresh"), err);
    require_int(count_entries(), 2);
}

/* A proxy that breaks the connection at the next commit. */
enum loss {
    LOSE_NOTHING,
    LOSE_REQUEST,
    LOSE_REPLY
};
static atomic_int loss;
static int server_port;

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void *relay(void *client)
{
    struct sockaddr_in address = loopback(server_port);
    struct pollfd ends[] = {{(int)(intptr_t)client, POLLIN, 0}, {socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
    bool open = connect(ends[1].fd, (struct sockaddr *)&address, sizeof(address)) == 0;
    for (int losing = LOSE_NOTHING; open && poll(ends, 2, -1) > 0;) {
        char bytes[KIB(64)];
        bool reply = ends[1].revents;
        ssize_t size = read(ends[reply].fd, bytes, sizeof(bytes));
        if (size > 0 && !reply && memmem(bytes, (size_t)size, "COMMIT", strlen("COMMIT")))
            losing = atomic_exchange(&loss, LOSE_NOTHING);
        open = size > 0 && losing != (reply ? LOSE_REPLY : LOSE_REQUEST) &&
               write_all(ends[!reply].fd, bytes, (size_t)size) >= 0;
    }
    close(ends[0].fd);
    close(ends[1].fd);
    return NULL;
}

static void detach(void *(*run)(void *), int fd)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, (void *)(intptr_t)fd) != 0) // NOLINT(performance-no-int-to-ptr)
        abort();
    pthread_detach(thread);
}

static void *accept_all(void *listener)
{
    for (int client; (client = accept((int)(intptr_t)listener, NULL, NULL)) >= 0;)
        detach(relay, client);
    return NULL;
}

TEST(fencing, a_commit_whose_connection_breaks_reports_what_happened)
{
    use_postgres();
    open_with_tenants();
    struct sockaddr_in address = loopback(0);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0);
    require(listen(listener, 8) == 0);
    require(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) == 0);
    server_port = detour_postgres(ntohs(address.sin_port));
    detach(accept_all, listener);
    struct store *member = join_as("a", NULL);

    loss = LOSE_REQUEST;
    require_int(write_entry(member, "name"), -EAGAIN);
    require(loss == LOSE_NOTHING && count_entries() == 0);
    loss = LOSE_REPLY;
    require_ok(write_entry(member, "name"), err);
    require(loss == LOSE_NOTHING && count_entries() == 1);
    loss = LOSE_REQUEST; /* The mark of the last commit must not pass for this one's. */
    require_int(write_entry(member, "other"), -EAGAIN);
    require_ok(write_entry(member, "other"), err);
    require_int(count_entries(), 2);
}

struct racer {
    struct store *store;
    struct sandbox_record record;
    struct operation_record operation;
    struct idempotency key;
    int result;
};

static pthread_barrier_t start;

static void *run_racer(void *data)
{
    struct racer *racer = data;
    struct sandbox_record earlier = {0};
    pthread_barrier_wait(&start);
    racer->result = store_begin_operation(racer->store, &racer->operation, &racer->record, &racer->key, &earlier,
                                          &(struct error){0});
    record_done(&earlier);
    return NULL;
}

/* Two nodes each begin a create at the same moment, and exactly one is refused. */
static void race(struct store *const nodes[static 2], const struct quota_claim *claim, const char *key, int refusal)
{
    struct racer racers[2];
    pthread_t threads[2];
    pthread_barrier_init(&start, NULL, 2);
    for (int i = 0; i < 2; i++) {
        char id[ID_SIZE];
        racers[i] = (struct racer){
            nodes[i], sandbox(id_new(id), STATE_CREATING), {.kind = "create", .claim = *claim}, {key, "request"}, 0};
        id_new(racers[i].operation.id);
        require_int(pthread_create(&threads[i], NULL, run_racer, &racers[i]), 0);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
    require_int(MAX(racers[0].result, racers[1].result), 0);
    require_int(MIN(racers[0].result, racers[1].result), -refusal);
}

TEST(fencing, two_nodes_cannot_both_take_the_last_of_a_quota)
{
    use_postgres();
    open_with_tenants();
    struct store *nodes[] = {join_as("a", NULL), join_as("b", NULL)};
    struct quota_claim claim = {.limited = true, .wants.of = {1, 2, 1024}};
    for (int quota = 0; quota < QUOTA_COUNT; quota++)
        claim.limits[quota] = NO_QUOTA;
    for (int64_t i = 1; i <= RACES; i++) {
        claim.limits[QUOTA_CPUS] = 2 * i;
        race(nodes, &claim, NULL, EDQUOT);
    }
    require_int(sql("SELECT COUNT(*) FROM sandboxes"), RACES);
}

STORE_TEST(fencing, two_threads_cannot_both_use_an_idempotency_key)
{
    open_with_tenants();
    struct store *nodes[] = {store, on_postgres ? join_as("b", NULL) : store};
    for (int i = 0; i < RACES; i++)
        race(nodes, &(struct quota_claim){0}, id_new((char[ID_SIZE]){0}), EINPROGRESS);
    require_int(sql("SELECT COUNT(*) FROM sandboxes"), RACES);
}
