/* One question to DNS servers, on c-ares. */
#pragma once

#include "egress/settings.h"

#define LOOKUP_ADDRESSES_MAX 14 /* As many as fit a plain datagram beside the longest name. */

struct lookup_result {
    bool answered;      /* Perhaps with "no such name". */
    struct buf message; /* The answer as it came; empty for lookup_host(). */
    uint32_t addresses[LOOKUP_ADDRESSES_MAX];
    size_t count;
    int ttl; /* In seconds. */
};

struct lookup;
typedef void lookup_callback(void *data, struct lookup_result *result);

/* Both call back later, unless they are cancelled first. With no `servers`, they ask the host's. */
struct lookup *lookup_query(const struct dns_servers *servers, const char *name, int type, lookup_callback *done,
                            void *data);
/* As a program on the host would, with /etc/hosts and the search domains. */
struct lookup *lookup_host(const struct dns_servers *servers, const char *name, lookup_callback *done, void *data);
void lookup_cancel(struct lookup *lookup);
