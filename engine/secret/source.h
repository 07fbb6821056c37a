/* Where a value lives that alcove does not keep: "SCHEME:PLACE", and for some schemes "#FIELD".
 *
 * A source has one spelling, with no escapes and no "." or ".." segments, so that the prefix that the operator allows
 * and the place that the backend reads cannot differ. */
#pragma once

#include "common/json.h"

enum source_kind {
    SOURCE_FILE,
    SOURCE_ENV,
    SOURCE_VAULT,
    SOURCE_AWS,
    SOURCE_KINDS
};

#define SOURCE_SIZE 1025

struct source {
    enum source_kind kind;
    char place[SOURCE_SIZE];
    char field[SOURCE_SIZE]; /* May be empty. */
    size_t granted;          /* How much of the place the operator wrote. */
};

/* The source counts as the operator's own until source_confine() says otherwise. */
int source_parse(const char *text, struct source *ret, struct error *err);
/* Returns the kind of source that a prefix, or a whole one, begins; or -EINVAL. */
int source_kind_of(const char *text, struct error *err);

/* Whether one of an array of prefixes allows `source`, which was parsed from `text`. A prefix that ends in a letter or
 * a digit ends a whole name: "file:/run/app" allows /run/app/key, but not /run/apple. */
bool source_confine(struct source *source, const char *text, const json_t *prefixes);
