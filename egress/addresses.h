/* The fixed addresses of a guest's link, in host byte order. Every guest has the same, so that memory stays valid
 * wherever it is restored. */
#pragma once

#include <stdint.h>

#define IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (uint32_t)(b) << 16 | (uint32_t)(c) << 8 | (uint32_t)(d))

#define GUEST_DEVICE "eth0"
#define GUEST_MAC 0x02, 0x61, 0x6c, 0x63, 0x00, 0x15
#define GUEST_MAC_TEXT "02:61:6c:63:00:15"
#define GATEWAY_MAC 0x02, 0x61, 0x6c, 0x63, 0x00, 0x16
#define GUEST_ADDRESS IPV4(169, 254, 0, 21)
#define GATEWAY_ADDRESS IPV4(169, 254, 0, 22) /* Also the guest's resolver. */
#define GATEWAY_ADDRESS_TEXT "169.254.0.22"
#define LINK_PREFIX_LENGTH 30
/* TCP ends at the gateway, so this never meets a real wire, and it makes fragments needless. */
#define LINK_MTU 65520

/* In the hub a guest goes by this, plus the interface index of its link. */
#define HUB_NETWORK IPV4(240, 0, 0, 0)
#define HUB_LINK_MASK 0x07ffffffU
