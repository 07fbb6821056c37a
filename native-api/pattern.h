/* Matches paths against the patterns of routes (request.h). */
#pragma once

#include "common/base.h"

struct span {
    const char *text; /* NULL if the pattern has no such part. */
    size_t size;
};

struct captures {
    struct span sandbox, parent, parameter, rest;
};

/* With `any_verb`, a pattern that ends in ":verb" also matches a path with another verb, or with none. */
bool pattern_matches(const char *pattern, const char *path, bool any_verb, struct captures *ret);
