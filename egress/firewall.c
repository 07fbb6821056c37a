/* The rules are the same for every guest, so a create changes none, and a thousand guests cost no more than one:
 *
 *     from a guest   drop what is spoofed, fragmented or over its link's rates
 *                    a SYN, or what is neither TCP nor UDP: show it to the gateway, and drop it
 *                    give it the source address that its link has in the hub
 *                    hand it to the gateway's socket, which sees the original destination
 *     from loopback  hand it over likewise: this is a SYN that the gateway has let in
 *     to a guest     put the guest's own address back
 *
 * Whatever no socket takes is dropped, so with no gateway nothing passes. There is no connection tracking. */
#include "egress/firewall.h"

#include <arpa/inet.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "common/netlink.h"
#include "egress/addresses.h"

#define TABLE "alcove"
#define FROM_GUESTS "from_guests"
#define TO_GUESTS "to_guests"
/* Ahead of reassembly, which could not tell two guests' fragments apart. */
#define EARLY_PRIORITY (-450)
#define LOOPBACK_INDEX 1
#define DATAGRAMS_PER_SECOND 50000
#define DNS_SIZE_MAX 1500
#define METER_TIMEOUT SECONDS(60)
#define TYPE_INTERFACE_INDEX 20 /* Only nft(8) reads this, to print a set. */

#define NETWORK(field) NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, field)
#define TRANSPORT(header, field) NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct header, field)

static struct nlmsghdr *begin_message(struct batch *batch, uint16_t type, uint16_t flags)
{
    return nftnl_nlmsg_build_hdr(batch_next(batch), type, NFPROTO_IPV4, NLM_F_ACK | flags, 0);
}

static void put_table(struct batch *batch, uint16_t type)
{
    struct nftnl_table *table = nftnl_table_alloc();
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(begin_message(batch, type, type == NFT_MSG_NEWTABLE ? NLM_F_CREATE : 0), table);
    nftnl_table_free(table);
}

static void put_chain(struct batch *batch, const char *name, uint32_t hook, uint32_t policy)
{
    struct nftnl_chain *chain = nftnl_chain_alloc();
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, EARLY_PRIORITY);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, policy);
    nftnl_chain_nlmsg_build_payload(begin_message(batch, NFT_MSG_NEWCHAIN, NLM_F_CREATE), chain);
    nftnl_chain_free(chain);
}

/* A token bucket for each link, made by its first packet. */
struct meter {
    const char *name;
    enum nft_meta_keys link;
    enum nft_limit_type unit;
    int64_t rate, burst;
};

static void put_meter(struct batch *batch, const struct meter *meter)
{
    struct nftnl_set *set = nftnl_set_alloc();
    nftnl_set_set_str(set, NFTNL_SET_TABLE, TABLE);
    nftnl_set_set_str(set, NFTNL_SET_NAME, meter->name);
    nftnl_set_set_u32(set, NFTNL_SET_ID, batch->expected);
    nftnl_set_set_u32(set, NFTNL_SET_FLAGS, NFT_SET_EVAL | NFT_SET_TIMEOUT);
    nftnl_set_set_u32(set, NFTNL_SET_KEY_TYPE, TYPE_INTERFACE_INDEX);
    nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN, sizeof(uint32_t));
    nftnl_set_set_u64(set, NFTNL_SET_TIMEOUT, METER_TIMEOUT);
    nftnl_set_set_u32(set, NFTNL_SET_GC_INTERVAL, METER_TIMEOUT);
    nftnl_set_nlmsg_build_payload(begin_message(batch, NFT_MSG_NEWSET, NLM_F_CREATE), set);
    nftnl_set_free(set);
}

/* The words of a rule. They work on the first register. Those that return the rule can be nested. */

static struct nftnl_rule *rule_new(const char *chain)
{
    struct nftnl_rule *rule = nftnl_rule_alloc();
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, chain);
    return rule;
}

static struct nftnl_expr *add(struct nftnl_rule *rule, const char *kind)
{
    struct nftnl_expr *expression = nftnl_expr_alloc(kind);
    nftnl_rule_add_expr(rule, expression);
    return expression;
}

static void load_meta(struct nftnl_rule *rule, enum nft_meta_keys key)
{
    struct nftnl_expr *meta = add(rule, "meta");
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
}

static struct nftnl_expr *add_field(struct nftnl_rule *rule, uint32_t base, uint32_t offset, uint32_t size)
{
    struct nftnl_expr *payload = add(rule, "payload");
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, base);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, size);
    return payload;
}

static void store_address(struct nftnl_rule *rule, uint32_t base, uint32_t offset)
{
    struct nftnl_expr *payload = add_field(rule, base, offset, sizeof(uint32_t));
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_SREG, NFT_REG_1);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_CSUM_TYPE, NFT_PAYLOAD_CSUM_INET);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_CSUM_OFFSET, offsetof(struct iphdr, check));
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_FLAGS, NFT_PAYLOAD_L4CSUM_PSEUDOHDR);
}

/* The last `size` bytes of this are the number in network byte order. */
#define WIRE(number, size) ((const char *)&(uint32_t){htonl(number)} + sizeof(uint32_t) - (size))

static void load_number(struct nftnl_rule *rule, uint32_t reg, uint32_t number, uint32_t size)
{
    struct nftnl_expr *immediate = add(rule, "immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, reg);
    nftnl_expr_set(immediate, NFTNL_EXPR_IMM_DATA, WIRE(number, size), size);
}

static void mask(struct nftnl_rule *rule, uint32_t keep, uint32_t flip, uint32_t size)
{
    struct nftnl_expr *bitwise = add(rule, "bitwise");
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_LEN, size);
    nftnl_expr_set(bitwise, NFTNL_EXPR_BITWISE_MASK, WIRE(keep, size), size);
    nftnl_expr_set(bitwise, NFTNL_EXPR_BITWISE_XOR, WIRE(flip, size), size);
}

static void compare(struct nftnl_rule *rule, enum nft_cmp_ops operation, uint32_t number, uint32_t size)
{
    struct nftnl_expr *cmp = add(rule, "cmp");
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, operation);
    nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, WIRE(number, size), size);
}

static struct nftnl_rule *if_field(struct nftnl_rule *rule, uint32_t base, uint32_t offset, uint32_t size,
                                   uint32_t bits, enum nft_cmp_ops operation, uint32_t number)
{
    nftnl_expr_set_u32(add_field(rule, base, offset, size), NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
    if (bits != UINT32_MAX)
        mask(rule, bits, 0, size);
    compare(rule, operation, number, size);
    return rule;
}

static struct nftnl_rule *if_protocol(struct nftnl_rule *rule, enum nft_cmp_ops operation, uint8_t protocol)
{
    return if_field(rule, NETWORK(protocol), 1, UINT32_MAX, operation, protocol);
}

static struct nftnl_rule *if_loopback(struct nftnl_rule *rule, enum nft_meta_keys link)
{
    load_meta(rule, link);
    compare(rule, NFT_CMP_EQ, ntohl(LOOPBACK_INDEX), sizeof(uint32_t));
    return rule;
}

static struct nftnl_rule *if_over(struct nftnl_rule *rule, const struct meter *meter)
{
    struct nftnl_expr *limit = nftnl_expr_alloc("limit");
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_TYPE, meter->unit);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_RATE, (uint64_t)meter->rate);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_UNIT, 1);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_BURST, (uint32_t)meter->burst);
    nftnl_expr_set_u32(limit, NFTNL_EXPR_LIMIT_FLAGS, NFT_LIMIT_F_INV);

    load_meta(rule, meter->link);
    struct nftnl_expr *dynset = add(rule, "dynset");
    nftnl_expr_set_u32(dynset, NFTNL_EXPR_DYNSET_SREG_KEY, NFT_REG_1);
    nftnl_expr_set_u32(dynset, NFTNL_EXPR_DYNSET_OP, NFT_DYNSET_OP_UPDATE);
    nftnl_expr_set_str(dynset, NFTNL_EXPR_DYNSET_SET_NAME, meter->name);
    nftnl_expr_set(dynset, NFTNL_EXPR_DYNSET_EXPR, limit, 0);
    return rule;
}

static struct nftnl_rule *show_to_gateway(struct nftnl_rule *rule)
{
    struct nftnl_expr *log = add(rule, "log");
    nftnl_expr_set_u16(log, NFTNL_EXPR_LOG_GROUP, GATEWAY_LOG_GROUP);
    nftnl_expr_set_u16(log, NFTNL_EXPR_LOG_QTHRESHOLD, 1);
    return rule;
}

static struct nftnl_rule *hand_to_gateway(struct nftnl_rule *rule, uint16_t port)
{
    load_number(rule, NFT_REG_1, INADDR_LOOPBACK, sizeof(uint32_t));
    load_number(rule, NFT_REG_2, port, sizeof(uint16_t));
    struct nftnl_expr *tproxy = add(rule, "tproxy");
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4);
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1);
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2);
    return rule;
}

static struct nftnl_rule *set_source_by_link(struct nftnl_rule *rule)
{
    load_meta(rule, NFT_META_IIF);
    struct nftnl_expr *order = add(rule, "byteorder");
    nftnl_expr_set_u32(order, NFTNL_EXPR_BYTEORDER_SREG, NFT_REG_1);
    nftnl_expr_set_u32(order, NFTNL_EXPR_BYTEORDER_DREG, NFT_REG_1);
    nftnl_expr_set_u32(order, NFTNL_EXPR_BYTEORDER_OP, NFT_BYTEORDER_HTON);
    nftnl_expr_set_u32(order, NFTNL_EXPR_BYTEORDER_LEN, sizeof(uint32_t));
    nftnl_expr_set_u32(order, NFTNL_EXPR_BYTEORDER_SIZE, sizeof(uint32_t));
    mask(rule, HUB_LINK_MASK, HUB_NETWORK, sizeof(uint32_t));
    store_address(rule, NETWORK(saddr));
    return rule;
}

/* Takes the rule. */
static void put_rule(struct batch *batch, struct nftnl_rule *rule, int verdict)
{
    struct nftnl_expr *immediate = add(rule, "immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_VERDICT, (uint32_t)verdict);
    nftnl_rule_nlmsg_build_payload(begin_message(batch, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND), rule);
    nftnl_rule_free(rule);
}

static struct nftnl_rule *any(void)
{
    return rule_new(FROM_GUESTS);
}

static struct nftnl_rule *tcp(void)
{
    return if_protocol(any(), NFT_CMP_EQ, IPPROTO_TCP);
}

static struct nftnl_rule *udp(void)
{
    return if_protocol(any(), NFT_CMP_EQ, IPPROTO_UDP);
}

static struct nftnl_rule *syn(void)
{
    return if_field(tcp(), TRANSPORT(tcphdr, th_flags), 1, TH_SYN, NFT_CMP_NEQ, 0);
}

static struct nftnl_rule *dns(void)
{
    return if_field(udp(), TRANSPORT(udphdr, uh_dport), 2, UINT32_MAX, NFT_CMP_EQ, DNS_PORT);
}

static struct nftnl_rule *other(void)
{
    return if_protocol(if_protocol(any(), NFT_CMP_NEQ, IPPROTO_TCP), NFT_CMP_NEQ, IPPROTO_UDP);
}

static void put_bandwidth(struct batch *batch, const char *chain, enum nft_meta_keys link,
                          const struct settings *settings)
{
    struct meter bytes = {chain, link, NFT_LIMIT_PKT_BYTES, MIB(settings->max_mib_per_second), 0};
    if (bytes.rate == 0)
        return;
    put_meter(batch, &bytes);
    put_rule(batch, if_over(rule_new(chain), &bytes), NF_DROP);
}

static void put_rules_from_guests(struct batch *batch, const struct settings *settings)
{
    put_chain(batch, FROM_GUESTS, NF_INET_PRE_ROUTING, NF_DROP);
    put_rule(batch, hand_to_gateway(if_loopback(syn(), NFT_META_IIF), GATEWAY_TCP_PORT), NF_ACCEPT);
    put_rule(batch, if_field(any(), NETWORK(saddr), 4, UINT32_MAX, NFT_CMP_NEQ, GUEST_ADDRESS), NF_DROP);
    put_rule(batch, if_field(any(), NFT_PAYLOAD_NETWORK_HEADER, 0, 1, 0xf, NFT_CMP_NEQ, sizeof(struct iphdr) / 4),
             NF_DROP);
    put_rule(batch, if_field(any(), NETWORK(frag_off), 2, IP_MF | IP_OFFMASK, NFT_CMP_NEQ, 0), NF_DROP);
    put_rule(batch, if_field(dns(), NETWORK(tot_len), 2, UINT32_MAX, NFT_CMP_GT, DNS_SIZE_MAX), NF_DROP);
    put_bandwidth(batch, FROM_GUESTS, NFT_META_IIF, settings);

    /* The gateway enforces the real rate, and reports it. These only keep a flood from filling its queues. */
    struct meter starts = {"starts", NFT_META_IIF, NFT_LIMIT_PKTS, 2 * settings->flows_per_second,
                           2 * settings->flows_per_second};
    struct meter datagrams = {"datagrams", NFT_META_IIF, NFT_LIMIT_PKTS, DATAGRAMS_PER_SECOND,
                              DATAGRAMS_PER_SECOND / 10};
    put_meter(batch, &starts);
    put_meter(batch, &datagrams);
    put_rule(batch, if_over(syn(), &starts), NF_DROP);
    put_rule(batch, if_over(dns(), &starts), NF_DROP);
    put_rule(batch, if_over(other(), &starts), NF_DROP);
    put_rule(batch, if_over(udp(), &datagrams), NF_DROP);

    put_rule(batch, show_to_gateway(syn()), NF_DROP);
    put_rule(batch, show_to_gateway(other()), NF_DROP);
    put_rule(batch, set_source_by_link(any()), NFT_CONTINUE);
    put_rule(batch, hand_to_gateway(tcp(), GATEWAY_TCP_PORT), NF_ACCEPT);
    put_rule(batch, hand_to_gateway(dns(), GATEWAY_DNS_PORT), NF_ACCEPT);
    put_rule(batch, hand_to_gateway(udp(), GATEWAY_UDP_PORT), NF_ACCEPT);
}

static void put_rules_to_guests(struct batch *batch, const struct settings *settings)
{
    put_chain(batch, TO_GUESTS, NF_INET_POST_ROUTING, NF_DROP);
    put_rule(batch, if_loopback(rule_new(TO_GUESTS), NFT_META_OIF), NF_ACCEPT);
    put_bandwidth(batch, TO_GUESTS, NFT_META_OIF, settings);
    struct nftnl_rule *rule = rule_new(TO_GUESTS);
    load_number(rule, NFT_REG_1, GUEST_ADDRESS, sizeof(uint32_t));
    store_address(rule, NETWORK(daddr));
    put_rule(batch, rule, NF_ACCEPT);
}

int firewall_install(int hub, const struct settings *settings, struct error *err)
{
    cleanup_close int fd = netns_socket(hub, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER, err);
    if (fd < 0)
        return fd;
    struct batch batch = {0};
    nftnl_batch_begin(batch_next(&batch), 0);
    put_table(&batch, NFT_MSG_NEWTABLE); /* So that there is one to delete. */
    put_table(&batch, NFT_MSG_DELTABLE);
    put_table(&batch, NFT_MSG_NEWTABLE);
    put_rules_from_guests(&batch, settings);
    put_rules_to_guests(&batch, settings);
    nftnl_batch_end(batch_next(&batch), 0);
    int r = batch_send(&batch, fd);
    return r < 0 ? error_set(err, r, "install the hub's nftables rules") : 0;
}
