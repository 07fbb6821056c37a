#include "egress/gateway/guest.h"

#include <inttypes.h>
#include <search.h>

#include "common/clock.h"
#include "egress/addresses.h"
#include "egress/gateway/report.h"

#define FORMER_MAX 1024
#define DESCRIPTORS_PER_FLOW 3 /* Two sockets, and now and then a pipe. */
#define FLOWS_WHEN_SHORT 32

TAILQ_HEAD(guest_list, guest);

static struct guest_list guests = TAILQ_HEAD_INITIALIZER(guests);
/* Those that were removed, for their bindings alone: their memory may be restored. */
static struct guest_list former = TAILQ_HEAD_INITIALIZER(former);
static size_t former_count;
static void *guests_by_link, *flows_by_key;
static int64_t all_flows;

static int compare_links(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint32_t));
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct flow_key));
}

struct guest *guest_find(uint32_t link)
{
    struct guest **found = tfind(&link, &guests_by_link, compare_links);
    return found ? *found : NULL;
}

struct guest *guest_next(const struct guest *previous)
{
    return previous ? TAILQ_NEXT(previous, entry) : TAILQ_FIRST(&guests);
}

static const struct guest *find_sandbox(const struct guest_list *list, const char *sandbox)
{
    const struct guest *guest;
    TAILQ_FOREACH(guest, list, entry)
        if (streq(guest->sandbox, sandbox))
            break;
    return guest;
}

void guest_admit(uint32_t link, const char *sandbox, struct policy *policy, const char *inherit)
{
    struct guest *guest = guest_find(link);
    if (!guest) {
        guest = xzalloc(sizeof(*guest));
        guest->link = link;
        TAILQ_INIT(&guest->flows);
        const struct guest *source = inherit ? find_sandbox(&guests, inherit) ?: find_sandbox(&former, inherit) : NULL;
        if (source)
            bindings_copy(&guest->bindings, &source->bindings);
        tsearch(guest, &guests_by_link, compare_links);
        TAILQ_INSERT_HEAD(&guests, guest, entry);
    }
    free(guest->sandbox);
    policy_free(guest->policy);
    guest->sandbox = xstrdup(sandbox);
    guest->policy = policy;
    guest_review(guest);
}

void guest_review(struct guest *guest)
{
    for (struct flow *flow = TAILQ_FIRST(&guest->flows), *next; flow; flow = next) {
        next = TAILQ_NEXT(flow, entry);
        if (!guest->policy || (flow->type->review && !flow->type->review(flow)))
            flow->type->cut(flow);
    }
}

void guest_remove(struct guest *guest)
{
    policy_free(TAKE(guest->policy));
    guest_review(guest);
    reports_flush(guest);
    tdelete(guest, &guests_by_link, compare_links);
    TAILQ_REMOVE(&guests, guest, entry);
    TAILQ_INSERT_HEAD(&former, guest, entry);
    if (++former_count <= FORMER_MAX && guest->bindings.items.size > 0)
        return;

    struct guest *needless = guest->bindings.items.size > 0 ? TAILQ_LAST(&former, guest_list) : guest;
    TAILQ_REMOVE(&former, needless, entry);
    former_count--;
    bindings_done(&needless->bindings);
    free(needless->sandbox);
    free(needless);
}

json_t *guest_count(const struct guest *guest)
{
    int tcp = 0, udp = 0;
    const struct flow *flow;
    TAILQ_FOREACH(flow, &guest->flows, entry)
        if (flow->key.port != DNS_PORT)
            ++*(flow->key.protocol == IPPROTO_TCP ? &tcp : &udp);
    return json_pack("{s:i, s:i, s:I, s:I, s:I}", "tcp", tcp, "udp", udp, "connections", (json_int_t)guest->connections,
                     "refusals", (json_int_t)guest->refusals, "forwarded", (json_int_t)guest->forwarded);
}

void guest_charge(struct guest *guest, int64_t attempts)
{
    guest->credit -= attempts * 1000;
}

bool guest_may_try(struct guest *guest, const struct flow_key *key)
{
    int64_t now = clock_monotonic(), rate = gateway.settings->flows_per_second;
    guest->credit = MIN(guest->credit + MIN(now - guest->credited_at, SECONDS(3600)) * rate, rate * 1000);
    guest->credited_at = now;
    if (guest->credit < 1000) {
        cleanup_free char *why = xasprintf("the sandbox starts more than %" PRId64 " flows a second", rate);
        report_denied(guest, key, NULL, why);
        return false;
    }
    guest_charge(guest, 1);
    return true;
}

bool guest_has_room(struct guest *guest, const struct flow_key *key)
{
    static int64_t capacity;
    if (capacity == 0)
        capacity = sysconf(_SC_OPEN_MAX) / DESCRIPTORS_PER_FLOW;
    bool scarce = all_flows >= capacity || (all_flows >= capacity / 2 && guest->flow_count >= FLOWS_WHEN_SHORT);
    if (!scarce && guest->flow_count < gateway.settings->max_flows)
        return true;
    cleanup_free char *why = xasprintf("the sandbox has %" PRId64 " flows open, %s", guest->flow_count,
                                       scarce ? "and the gateway is short of descriptors" : "which is its limit");
    report_denied(guest, key, NULL, why);
    return false;
}

struct flow_key flow_key_of(int protocol, const struct sockaddr_in *from, const struct sockaddr_in *to)
{
    return (struct flow_key){ntohl(from->sin_addr.s_addr) & HUB_LINK_MASK, (uint32_t)protocol,
                             ntohl(to->sin_addr.s_addr), ntohs(to->sin_port), ntohs(from->sin_port)};
}

void flow_add(struct flow *flow, const struct flow_type *type, struct guest *guest, const struct flow_key *key)
{
    *flow = (struct flow){.key = *key, .type = type, .guest = guest};
    if (type->findable)
        tsearch(flow, &flows_by_key, compare_keys);
    TAILQ_INSERT_TAIL(&guest->flows, flow, entry);
    guest->flow_count++;
    all_flows++;
}

void flow_remove(struct flow *flow)
{
    if (flow->type->findable)
        tdelete(flow, &flows_by_key, compare_keys);
    TAILQ_REMOVE(&flow->guest->flows, flow, entry);
    flow->guest->flow_count--;
    all_flows--;
}

struct flow *flow_find(const struct flow_key *key)
{
    struct flow **found = tfind(key, &flows_by_key, compare_keys);
    return found ? *found : NULL;
}
