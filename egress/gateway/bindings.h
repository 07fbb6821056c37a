/* Which names a guest's lookups gave which addresses. All zeroes is an empty set. The oldest make room. */
#pragma once

#include "egress/verdict.h"

struct binding {
    char *name;
    uint32_t address;
    enum proof proof;
    int64_t expires_at;
};

struct bindings {
    struct buf items; /* Oldest first. */
};

void bindings_add(struct bindings *bindings, const char *name, uint32_t address, enum proof proof, int64_t ttl);
void bindings_copy(struct bindings *to, const struct bindings *from);
void bindings_done(struct bindings *bindings);

/* Walks those of an address, newest first. Start with NULL. */
const struct binding *bindings_next(const struct bindings *bindings, uint32_t address, const struct binding *previous);
/* `name` may be NULL. */
enum proof bindings_prove(const struct bindings *bindings, const char *name, uint32_t address);
