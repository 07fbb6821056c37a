#include "engine/secret/scope.h"

#include "common/clock.h"

#define NANOSECONDS(milliseconds) ((milliseconds)*1000000)
#define MINUTE_NS NANOSECONDS(SECONDS(60))

bool scope_has_host(const struct targets *hosts, const char *host, uint16_t port)
{
    char name[HOST_NAME_SIZE];
    uint32_t address = 0;
    bool named = ipv4_parse(host, &address) < 0 && host_name_parse(host, strlen(host), name) >= 0;
    return hosts->count == 0 || targets_have(hosts, named ? name : NULL, address, port);
}

static bool target_covers(const struct target *outer, const struct target *inner)
{
    if (!target_has_port(outer, inner->first_port) || !target_has_port(outer, inner->last_port))
        return false;
    switch (inner->kind) {
    case TARGET_RANGE:
        return outer->mask <= inner->mask && target_has_address(outer, inner->address);
    case TARGET_NAME:
        return target_has_name(outer, inner->name);
    case TARGET_BELOW:
        return outer->kind == TARGET_BELOW && (streq(outer->name, inner->name) || target_has_name(outer, inner->name));
    default:
        return true;
    }
}

bool scope_covers(const struct targets *outer, const struct targets *inner)
{
    if (outer->count == 0)
        return true;
    for (size_t i = 0; i < inner->count; i++) {
        size_t j = 0;
        while (j < outer->count && !target_covers(&outer->items[j], &inner->items[i]))
            j++;
        if (j == outer->count)
            return false;
    }
    return inner->count > 0;
}

int scope_parse_expiry(const char *text, int64_t *ret)
{
    int r = rfc3339_parse(text, ret);
    if (r >= 0)
        *ret = MAX(*ret, 1);
    return r;
}

static int64_t full_after_use(const struct allowance *allowance, int64_t rate_per_minute, int64_t now)
{
    return MAX(allowance->full_at_ns, NANOSECONDS(now)) + MINUTE_NS / rate_per_minute;
}

bool allowance_left(const struct allowance *allowance, int64_t rate_per_minute, int64_t now)
{
    return rate_per_minute == 0 || full_after_use(allowance, rate_per_minute, now) <= NANOSECONDS(now) + MINUTE_NS;
}

void allowance_spend(struct allowance *allowance, int64_t rate_per_minute, int64_t now)
{
    if (rate_per_minute > 0)
        allowance->full_at_ns = full_after_use(allowance, rate_per_minute, now);
}
