/* Finds what someone who mistyped a word had in mind. */
#pragma once

#include "common/base.h"

struct spelling {
    const char *typed;
    const char *nearest; /* NULL while nothing that was offered is near enough. */
    size_t distance;
};

/* Start with {.typed = word}, and offer each word that would have been right. */
void spelling_offer(struct spelling *spelling, const char *word);
