/* What the rules make of one request: the headers to set, and the placeholders to swap in its credentials and body. */
#pragma once

#include "egress/gateway/swap.h"
#include "egress/rules.h"

#define REWRITE_BODY_MAX MIB(1)

/* All zeroes is one that changes nothing. */
struct rewrite {
    json_t *templates, *swaps;
    enum syntax syntax; /* Unless this is SYNTAX_NONE, the caller reads the whole body into `body`. */
    struct buf body;
    char **strings;
    struct http_header *headers; /* After rewrite_fill(): up to one without a name. */
};

void rewrite_begin(struct rewrite *rewrite, const struct rules *rules, const struct rule_request *request,
                   const struct http_head *head);
/* Returns an array of the placeholders whose values it needs. */
json_t *rewrite_needs(const struct rewrite *rewrite, const struct http_head *head);
/* Fails with -EINVAL if a value cannot stand in a header, and with -EFBIG if the request grows too large. */
int rewrite_fill(struct rewrite *rewrite, const struct http_head *head, json_t *values, struct error *err);
void rewrite_done(struct rewrite *rewrite);
