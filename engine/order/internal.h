/* order.c takes orders from placing to their end, verbs.c turns them into operations, and lookup.c shows them. */
#pragma once

#include "engine/operation.h"

struct order {
    struct order_record record;
    struct engine *engine;
    bool resumed;               /* An earlier server may have done some or all of it. */
    struct order_record ending; /* What the record becomes, once that is stored. */
    struct error error;
    struct timer *retry; /* While it has ended, and the database does not say so. */
    TAILQ_ENTRY(order) link;
};

/* NULL unless it is in memory. */
struct order *order_known(const struct engine *engine, const char *id);
void order_announce(struct engine *engine, const struct order_record *record);

/* Queues its operations. They call order_begin() when its turn comes, and order_end() once. */
void order_carry_out(struct order *order);
void order_begin(struct order *order);
/* Takes the result, which may be NULL, and adds the sandbox's state to it. */
void order_end(struct order *order, const struct error *error, json_t *result);
