/* The keys of the YAML file. */
#pragma once

#include "common/error.h"

enum key_kind {
    KIND_NUMBER,
    KIND_CHOICE,
    KIND_FLAG,
    KIND_TEXT,
    KIND_PATH,
    KIND_PROGRAM, /* A path, "auto" or "none". */
    KIND_LIST     /* Of texts. A single one may stand for a list of one. */
};

/* In place of an offset: the value goes into `sections`, as JSON, under the same path as in the file. */
#define IN_SECTION SIZE_MAX

struct config_key {
    const char *name; /* "*" stands for any name of lowercase letters, digits, "-" and "_"; "@" for a host. */
    enum key_kind kind;
    size_t offset; /* In struct config. */
    int64_t min, max;
    const char *const *choices;
    int (*check)(const char *text, struct error *err); /* May be NULL. */
};

extern const struct config_key config_keys[]; /* Up to one without a name. */
