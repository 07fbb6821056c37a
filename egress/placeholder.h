/* What stands for a secret in a rule or in a guest: "${e2b.secrets.NAME}" or "${e2b.identity.tokens.NAME}". */
#pragma once

#include <stddef.h>

#define PLACEHOLDER_START "${e2b."
#define PLACEHOLDER_SECRET PLACEHOLDER_START "secrets."
#define PLACEHOLDER_TOKEN PLACEHOLDER_START "identity.tokens."

/* Finds the first in a text, and gives its whole length. */
const char *placeholder_find(const char *text, size_t *ret_size);
/* The NAME, allocated, if `placeholder` is a whole one with that prefix; else NULL. */
char *placeholder_name(const char *placeholder, const char *prefix);
