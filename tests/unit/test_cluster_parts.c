/* The cluster's decisions that need no database. */
#include "engine/cluster/internal.h"
#include "engine/store/places.h"
#include "http_support.h"
#include "server/cluster/waybill.h"

static struct node_record nodes[2];

static void reset_nodes(void)
{
    nodes[0] = (struct node_record){.id = "a",
                                    .runtime = "container",
                                    .cpu_class = "x",
                                    .state = NODE_READY,
                                    .cpus = 4,
                                    .memory_mib = 8192,
                                    .spare_mib = 4096,
                                    .overcommit = 2,
                                    .places = 10};
    nodes[1] = nodes[0];
    TEXT_COPY(nodes[1].id, "b");
    nodes[1].spare_mib = 3000;
}

static const char *choose(struct need need)
{
    need.size = (struct resources){.cpus = 2, .memory_mib = 2048};
    const struct node_record *node = placement_choose(&(struct roll){nodes, ARRAY_SIZE(nodes), false}, &need);
    return node ? node->id : NULL;
}

TEST(placement, the_most_room_wins_and_a_template_counts_double)
{
    const char *release = "0123456789abcdef0123456789abcdef";
    reset_nodes();
    require_text(choose((struct need){.release = release}), "a");
    TEXT_COPY(nodes[1].templates, "00000000 89abcdef ");
    require_text(choose((struct need){.release = release}), "b");
    placement_charge(&nodes[1], &(struct resources){.memory_mib = 2048});
    require_text(choose((struct need){.release = release}), "a");
}

TEST(placement, one_that_fits_comes_before_one_that_is_full_and_that_before_one_too_small)
{
    reset_nodes();
    nodes[0].places = 0;
    require_text(choose((struct need){0}), "b");
    nodes[1].cpus = 1;
    require_text(choose((struct need){0}), "a");
}

TEST(placement, only_a_ready_node_of_the_right_kind_is_chosen)
{
    reset_nodes();
    require_text(choose((struct need){.except = "a"}), "b");
    TEXT_COPY(nodes[0].cpu_class, "y");
    require_text(choose((struct need){.like = &nodes[1]}), "a");
    require_text(choose((struct need){.like = &nodes[1], .anchored = true}), "b");
    TEXT_COPY(nodes[0].runtime, "firecracker");
    require_text(choose((struct need){.like = &nodes[1]}), "b");
    TEXT_COPY(nodes[0].runtime, "");
    TEXT_COPY(nodes[1].state, NODE_DRAINING);
    require_text(choose((struct need){0}), NULL);
}

TEST(placement, an_orphan_prefers_the_same_cpus_and_needs_them_only_for_memory)
{
    reset_nodes();
    struct node_record gone = nodes[0];
    const struct roll roll = {nodes, ARRAY_SIZE(nodes), false};
    const struct subject disk = {.has_sandboxes = true}, memory = {.has_sandboxes = true, .has_memory = true};
    TEXT_COPY(nodes[0].cpu_class, "y");
    require(placement_find_heir(&roll, &gone, &disk) == &nodes[1]);
    TEXT_COPY(nodes[1].cpu_class, "y");
    require(placement_find_heir(&roll, &gone, &disk) == &nodes[0] && !placement_find_heir(&roll, &gone, &memory));
    TEXT_COPY(gone.architecture, "other");
    require(!placement_find_heir(&roll, &gone, &disk) && placement_find_heir(&roll, &gone, &(struct subject){0}));
}

TEST(fall_back, a_sandbox_goes_on_from_what_was_stored)
{
    static const struct {
        const char *snapshot, *origin;
        struct fallback fallback;
        enum sandbox_state from, to;
        int64_t time_left, recovered_from;
    } cases[] = {
        {"own", "", {true, true, 40}, STATE_RUNNING, STATE_SUSPENDED, 900, 40},
        {"own", "", {true, false, 40}, STATE_RUNNING, STATE_STOPPED, 900, 40},
        {"own", "", {true, true, 40}, STATE_PAUSED, STATE_SUSPENDED, 0, 40},
        {"own", ORIGIN_IMAGE, {0}, STATE_RUNNING, STATE_FAILED, 0, 0},
        {"", "release", {true, true, 40}, STATE_RUNNING, STATE_STOPPED, 900, 16},
        {"", ORIGIN_IMAGE, {0}, STATE_RUNNING, STATE_STOPPED, 900, 16},
        {"", "release", {0}, STATE_RUNNING, STATE_FAILED, 0, 0},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_json json_t *asked = json_pack("{s:s}", "origin", cases[i].origin);
        struct sandbox_record record = {.id = "00000000001070008000000000000000",
                                        .state = cases[i].from,
                                        .slot = "slot",
                                        .ends_at = 1000,
                                        .asked = asked};
        TEXT_COPY(record.snapshot, cases[i].snapshot);
        record_fall_back(&record, &cases[i].fallback, 100);
        require_text(state_name(record.state), state_name(cases[i].to));
        require_int(record.time_left, cases[i].time_left);
        require_int(record.recovered_from, cases[i].recovered_from);
        require(isempty(record.slot) && record.memory_lost && record.recovered_at == 100);
    }
}

static struct waybill waybill;

static void read_waybill(struct http_exchange *exchange, void *result)
{
    *(int *)result = waybill_read(exchange, &waybill);
    require_text(http_header(http_request(exchange), WAYBILL_HEADER), NULL);
    http_reply_error(exchange, 404, "read");
}

static bool parses(const char *text)
{
    static int result;
    static const struct http_service service = {.handle = read_waybill, .data = &result};
    cleanup_free char *request = xasprintf("GET / HTTP/1.1\r\nHost: h\r\nConnection: close\r\n%s: %s\r\n\r\n",
                                           text ? WAYBILL_HEADER : "Other", text ?: "");
    int fd = connect_to(&service);
    send_text(fd, request);
    require_refusal(fd, 404, "Not Found", "read");
    return result;
}

TEST(waybill, survives_a_hop_and_what_later_releases_add)
{
    char text[WAYBILL_SIZE];
    struct waybill sent = {ERRAND_ROUTE, 1, INT64_MAX, true, "2001:db8::1", "0123abcd,"};
    require(parses(waybill_format(&sent, ERRAND_SERVE, text)));
    require(waybill.errand == ERRAND_SERVE && waybill.hops == 2 && waybill.version == INT64_MAX && waybill.from_proxy);
    require_text(waybill.address, sent.address);
    require_text(waybill.full, sent.full);
    require(parses("0 1 0 0 -  more"));
    require_text(waybill.address, "");
}

TEST(waybill, a_malformed_one_is_refused)
{
    static const char *const texts[] = {NULL,         "",          "0 1 0 0",   "99 1 0 0 -",
                                        "0 -1 0 0 -", "0 1 x 0 -", "0 1 0 2 -", "0 99999 0 0 -"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        require(!parses(texts[i]));
}
