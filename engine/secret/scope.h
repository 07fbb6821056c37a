/* The arithmetic of a secret's scope: hosts, expiry and rate. */
#pragma once

#include "egress/target.h"

/* `host` is a name or an address. An empty list has every host. */
bool scope_has_host(const struct targets *hosts, const char *host, uint16_t port);
/* Whether each entry of `inner` lies within a single one of `outer`. */
bool scope_covers(const struct targets *outer, const struct targets *inner);

/* Reads an RFC 3339 time. The result is never 0, which would mean that there is no expiry. */
int scope_parse_expiry(const char *text, int64_t *ret);

/* A bucket that holds a minute's uses, and refills evenly. All zeroes is a full one. */
struct allowance {
    int64_t full_at_ns;
};

/* `now` is monotonic. A rate of 0 is no limit. */
bool allowance_left(const struct allowance *allowance, int64_t rate_per_minute, int64_t now);
void allowance_spend(struct allowance *allowance, int64_t rate_per_minute, int64_t now);
