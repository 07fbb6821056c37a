/* What the gateway does to requests over TLS. A rule is an object:
 *
 *     "id"           its maker's name for it, if any
 *     "host"         a target (target.h) that is a name or a wildcard
 *     "path_prefix"  whole segments that the path must begin with; any if absent
 *     "methods"      any if absent
 *     "headers"      to set, by name; values may hold placeholders (placeholder.h)
 *     "swap"         placeholders to fill in where the guest itself has put them
 *
 * Only the rules with the most specific host apply: a name, else the longest wildcard. Among them, the earliest that
 * sets a header wins. */
#pragma once

#include "egress/target.h"

struct rules {
    struct rule *items;
    size_t count;
};

/* Both may be NULL. The rules borrow from `source`. `tokens` has the identity tokens that they may name. */
int rules_parse(const json_t *source, const json_t *tokens, struct rules *ret, struct error *err);
void rules_done(struct rules *rules);

struct rule_request {
    const char *host, *method, *path;
    uint16_t port;
    bool to_sandbox; /* Anyone's code may answer under such a name, the guest's own too, so no wildcard covers it. */
};

bool rules_cover(const struct rules *rules, const char *host, uint16_t port);
/* Whether some request to that host, whatever its method and path, could be given this placeholder's value. */
bool rules_grant(const struct rules *rules, const struct rule_request *request, const char *placeholder);
/* Adds the headers that apply to one object, and the placeholders to swap to another, as keys. */
void rules_apply(const struct rules *rules, const struct rule_request *request, json_t *headers, json_t *swaps);

/* Whether it can be sent as a header's value. */
bool header_value_valid(const char *value);
