#include "egress/gateway/packet.h"

#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "egress/addresses.h"

#define QUOTED_SIZE (sizeof(struct iphdr) + 8) /* What an ICMP error repeats of a packet. */

static int raw = -1;

void packet_open(int fd)
{
    raw = fd;
}

static struct tcphdr *tcp_of(const struct headers *headers)
{
    return (struct tcphdr *)(headers->bytes + sizeof(struct iphdr));
}

/* The hub has dropped packets with IP options. */
bool packet_parse(uint32_t link, const void *packet, size_t size, struct headers *ret, struct flow_key *ret_key)
{
    *ret = (struct headers){.size = QUOTED_SIZE};
    memcpy(ret->bytes, packet, MIN(size, sizeof(ret->bytes)));
    *ret_key = (struct flow_key){.link = link, .protocol = ret->ip.protocol, .address = ntohl(ret->ip.daddr)};
    if (ret->ip.protocol != IPPROTO_TCP)
        return size >= sizeof(struct iphdr);
    const struct tcphdr *tcp = tcp_of(ret);
    ret->size = sizeof(struct iphdr) + (size_t)tcp->th_off * 4;
    ret_key->port = ntohs(tcp->th_dport);
    ret_key->source_port = ntohs(tcp->th_sport);
    return (size_t)tcp->th_off * 4 >= sizeof(*tcp) && size >= ret->size && ret_key->port != 0;
}

bool packet_is_syn(const struct headers *headers)
{
    return (tcp_of(headers)->th_flags & (TH_SYN | TH_ACK | TH_RST | TH_FIN)) == TH_SYN;
}

uint32_t packet_sequence(const struct headers *headers)
{
    return ntohl(tcp_of(headers)->th_seq);
}

/* Of an even number of bytes. */
static uint16_t checksum(uint32_t sum, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint16_t)) {
        uint16_t word;
        memcpy(&word, (const char *)data + at, sizeof(word));
        sum += ntohs(word);
    }
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}

static struct iphdr ip_header(uint32_t from, uint32_t to, uint8_t protocol, size_t size)
{
    return (struct iphdr){.version = IPVERSION,
                          .ihl = sizeof(struct iphdr) / 4,
                          .tot_len = htons((uint16_t)(sizeof(struct iphdr) + size)),
                          .ttl = IPDEFTTL,
                          .protocol = protocol,
                          .saddr = htonl(from),
                          .daddr = htonl(to)};
}

/* The kernel fills in the IP checksum. A packet that cannot be sent is lost, as any may be. */
static void send_packet(uint32_t from, uint32_t to, uint8_t protocol, struct iovec header, struct iovec payload)
{
    struct iphdr ip = ip_header(from, to, protocol, header.iov_len + payload.iov_len);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {ip.daddr}};
    struct iovec parts[] = {{&ip, sizeof(ip)}, header, payload};
    sendmsg(
        raw,
        &(struct msghdr){
            .msg_name = &address, .msg_namelen = sizeof(address), .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)},
        MSG_DONTWAIT);
}

static void send_tcp(uint32_t from, uint32_t to, struct tcphdr *tcp)
{
    uint32_t size = tcp->th_off * 4U;
    tcp->th_sum = 0;
    tcp->th_sum = checksum((from >> 16) + (from & 0xffff) + (to >> 16) + (to & 0xffff) + IPPROTO_TCP + size, tcp, size);
    send_packet(from, to, IPPROTO_TCP, (struct iovec){tcp, size}, (struct iovec){0});
}

/* Data that came with the SYN is left out, and so the guest sends it again. */
void packet_admit(const struct flow_key *key, const struct headers *syn)
{
    struct headers copy = *syn;
    send_tcp(HUB_NETWORK | key->link, key->address, tcp_of(&copy));
}

void packet_reset(const struct flow_key *key, const struct headers *syn)
{
    struct tcphdr reset = {.th_sport = htons(key->port),
                           .th_dport = htons(key->source_port),
                           .th_ack = htonl(packet_sequence(syn) + 1),
                           .th_off = sizeof(reset) / 4,
                           .th_flags = TH_RST | TH_ACK};
    send_tcp(key->address, HUB_NETWORK | key->link, &reset);
}

void packet_unreachable(const struct flow_key *key, const struct headers *headers, uint8_t code)
{
    struct {
        struct icmphdr icmp;
        uint8_t quoted[QUOTED_SIZE];
    } error = {.icmp = {.type = ICMP_DEST_UNREACH, .code = code}};
    memcpy(error.quoted, headers->bytes, QUOTED_SIZE);
    error.icmp.checksum = checksum(0, &error, sizeof(error));
    send_packet(GATEWAY_ADDRESS, HUB_NETWORK | key->link, IPPROTO_ICMP, (struct iovec){&error, sizeof(error)},
                (struct iovec){0});
}

void packet_port_unreachable(const struct flow_key *key)
{
    struct udphdr udp = {
        .uh_sport = htons(key->source_port), .uh_dport = htons(key->port), .uh_ulen = htons(sizeof(udp))};
    struct headers headers = {.ip = ip_header(GUEST_ADDRESS, key->address, IPPROTO_UDP, sizeof(udp))};
    memcpy(headers.bytes + sizeof(struct iphdr), &udp, sizeof(udp));
    packet_unreachable(key, &headers, ICMP_PORT_UNREACH);
}

/* With no checksum, which a link within one machine has no use for. */
void packet_datagram(const struct flow_key *key, const void *data, size_t size)
{
    struct udphdr udp = {.uh_sport = htons(key->port),
                         .uh_dport = htons(key->source_port),
                         .uh_ulen = htons((uint16_t)(sizeof(udp) + size))};
    send_packet(key->address, HUB_NETWORK | key->link, IPPROTO_UDP, (struct iovec){&udp, sizeof(udp)},
                (struct iovec){(void *)data, size});
}
