/* The packets that the gateway writes by itself, through a raw socket in the hub. */
#pragma once

#include <netinet/ip.h>

#include "egress/gateway/guest.h"

/* The headers of a guest's packet. */
struct headers {
    union {
        struct iphdr ip;
        uint8_t bytes[sizeof(struct iphdr) + 60];
    };
    size_t size;
};

/* Takes the socket. */
void packet_open(int fd);

/* Returns false if they are cut short. For anything but TCP, the key has no ports. */
bool packet_parse(uint32_t link, const void *packet, size_t size, struct headers *ret, struct flow_key *ret_key);
/* For TCP. */
bool packet_is_syn(const struct headers *headers);
uint32_t packet_sequence(const struct headers *headers);

/* Has the hub's TCP take a SYN after all. */
void packet_admit(const struct flow_key *key, const struct headers *syn);
void packet_reset(const struct flow_key *key, const struct headers *syn);
/* `code` is one of ICMP_DEST_UNREACH's. */
void packet_unreachable(const struct flow_key *key, const struct headers *headers, uint8_t code);
void packet_port_unreachable(const struct flow_key *key);
/* To the guest, from the address and port that it had sent to. */
void packet_datagram(const struct flow_key *key, const void *data, size_t size);
