#include "egress/gateway/dns.h"

#include <netinet/in.h>

#include "egress/addresses.h"
#include "egress/gateway/lookup.h"
#include "egress/gateway/question.h"
#include "egress/gateway/report.h"

#define OWN_TTL 60
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

/* What an address is to a guest that asks it. */
enum standing {
    SERVER_REFUSED,
    SERVER_OURS,   /* The resolver. */
    SERVER_LISTED, /* One of the policy's DNS servers. */
    SERVER_OTHER   /* Any that the policy lets it reach. Its answers prove nothing. */
};

struct dns_query {
    struct guest *guest;
    struct question question;
    size_t limit;
    enum proof proof; /* Of the answer. */
    struct lookup *lookup;
    struct buf answer;
    struct task finish;
    dns_callback *done;
    void *data;
};

static struct destination server_at(uint32_t address, uint16_t port)
{
    return (struct destination){.address = address, .on_host = host_has_address(address), .port = port};
}

static enum standing standing_of(const struct policy *policy, uint32_t address, struct error *why)
{
    if (address == GATEWAY_ADDRESS)
        return SERVER_OURS;
    struct destination server = server_at(address, DNS_PORT);
    bool listed =
        dns_servers_have(&policy->dns_servers, address) || dns_servers_have(&policy->extra_dns_servers, address);
    if (listed)
        return operator_allows(gateway.settings, &server, why) ? SERVER_LISTED : SERVER_REFUSED;
    return verdict_allows(gateway.settings, policy, &server, why) ? SERVER_OTHER : SERVER_REFUSED;
}

bool dns_may_ask(struct guest *guest, const struct flow_key *key)
{
    struct error why;
    if (standing_of(guest->policy, key->address, &why) != SERVER_REFUSED)
        return true;
    report_denied(guest, key, NULL, why.message);
    return false;
}

void dns_query_cancel(struct dns_query *query)
{
    if (!query)
        return;
    lookup_cancel(query->lookup);
    task_cancel(&query->finish);
    buf_done(&query->answer);
    free(query);
}

static void finish(void *data)
{
    struct dns_query *query = data;
    query->done(query->data, &query->answer);
    dns_query_cancel(query);
}

static void answer_with(struct dns_query *query, ns_rcode code, const uint32_t *addresses, size_t count, int ttl)
{
    for (size_t i = count; i-- > 0;)
        bindings_add(&query->guest->bindings, query->question.name, addresses[i], query->proof, SECONDS(ttl));
    question_answer(&query->question, code, addresses, count, (uint32_t)ttl, &query->answer);
    task_queue(&query->finish);
}

/* Resolvers ask for both families at once, and one entry in the logs says it all. */
static void refuse(struct dns_query *query, const char *reason)
{
    if (query->question.type != ns_t_aaaa)
        report_denied_lookup(query->guest, isempty(query->question.name) ? "?" : query->question.name, reason);
    answer_with(query, ns_r_refused, NULL, 0, 0);
}

static void answer_usable(struct dns_query *query, struct lookup_result *result)
{
    size_t count = 0;
    struct error why;
    char text[ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < result->count; i++) {
        struct destination destination = server_at(result->addresses[i], PORT_ANY);
        destination.name = query->question.name;
        destination.proof = query->proof;
        if (destination.address == 0)
            error_format(&why, EACCES, false, "that is no address");
        else if (verdict_allows(gateway.settings, query->guest->policy, &destination, &why))
            result->addresses[count++] = destination.address;
        ipv4_format(destination.address, text);
    }
    if (count == 0) {
        error_prepend(&why, "it is at %s", text);
        report_denied_lookup(query->guest, query->question.name, why.message);
    }
    answer_with(query, ns_r_noerror, result->addresses, count, result->ttl);
}

static void on_result(void *data, struct lookup_result *result)
{
    struct dns_query *query = data;
    query->lookup = NULL;
    if (query->question.type == ns_t_a && result->count > 0 && query->proof != PROOF_NONE) {
        answer_usable(query, result);
    } else {
        question_pass_answer(&query->question, &result->message, query->limit, &query->answer);
        task_queue(&query->finish);
    }
}

/* A hash, so that a name keeps its address when the gateway starts anew. */
static uint32_t stand_in_for(const char *name)
{
    uint32_t hash = 2166136261U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 16777619U;
    return STAND_IN_NETWORK | ((hash ^ hash >> 17) & ~STAND_IN_MASK);
}

static bool choose_servers(const struct policy *policy, uint32_t asked, struct dns_servers *ret, struct error *why)
{
    if (asked != GATEWAY_ADDRESS || !policy->has_dns_servers) {
        *ret = asked == GATEWAY_ADDRESS ? gateway.settings->dns_servers : (struct dns_servers){{{asked, DNS_PORT}}, 1};
        return true;
    }
    *ret = (struct dns_servers){0};
    error_format(why, EACCES, false, "the sandbox's list of DNS servers is empty");
    for (const struct dns_server *server = policy->dns_servers.items;
         server < policy->dns_servers.items + policy->dns_servers.count; server++) {
        struct destination destination = server_at(server->address, server->port);
        if (operator_allows(gateway.settings, &destination, why))
            ret->items[ret->count++] = *server;
        else
            error_prepend(why, "its DNS server");
    }
    return ret->count > 0;
}

static void resolve(struct dns_query *query, uint32_t asked)
{
    const struct policy *policy = query->guest->policy;
    const char *name = query->question.name;
    uint16_t type = query->question.type;
    struct error why = {.message = "it is not a host name"};
    struct dns_servers servers;
    enum standing standing = isempty(name) ? SERVER_REFUSED : standing_of(policy, asked, &why);
    bool allowed = false;
    if (standing != SERVER_REFUSED) {
        struct destination server = {.address = asked, .port = DNS_PORT};
        bool reachable = standing != SERVER_OURS && verdict_allows(gateway.settings, policy, &server, NULL);
        allowed = verdict_allows_lookup(gateway.settings, policy, name, &why) ||
                  (reachable && !verdict_denies_name(gateway.settings, policy, name));
    }
    if (!allowed || !choose_servers(policy, asked, &servers, &why)) {
        refuse(query, why.message);
        return;
    }

    bool operators = standing == SERVER_OURS && !policy->has_dns_servers;
    query->proof = operators ? PROOF_VOUCHED : standing == SERVER_OTHER ? PROOF_NONE : PROOF_BOUND;
    bool is_sandbox = standing != SERVER_OTHER && is_public_name(name),
         made_up = is_sandbox || (operators && proxy_resolves(name));
    /* Guests have no IPv6, and the service types would give clients what they need to encrypt the server name. */
    if (type == ns_t_aaaa || type == TYPE_SVCB || type == TYPE_HTTPS || (made_up && type != ns_t_a))
        answer_with(query, ns_r_noerror, NULL, 0, 0);
    else if (made_up)
        answer_with(query, ns_r_noerror, (uint32_t[]){is_sandbox ? GATEWAY_ADDRESS : stand_in_for(name)}, 1, OWN_TTL);
    else
        query->lookup = lookup_query(&servers, name, type, on_result, query);
}

struct dns_query *dns_query_start(struct guest *guest, const struct flow_key *key, const void *message, size_t size,
                                  dns_callback *done, void *data)
{
    cleanup_free struct dns_query *query = xzalloc(sizeof(*query));
    *query = (struct dns_query){
        .guest = guest,
        .limit = key->protocol == IPPROTO_UDP ? NS_PACKETSZ : UINT16_MAX,
        .finish = {.run = finish, .data = query},
        .done = done,
        .data = data,
    };
    if (question_parse(message, size, &query->question) < 0) {
        report_denied(guest, key, NULL, "it is not a DNS query");
        return NULL;
    }
    resolve(query, key->address);
    return TAKE(query);
}
