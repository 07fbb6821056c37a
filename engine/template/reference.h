/* How clients name a template: "[namespace/]name[:tag]", in any case. */
#pragma once

#include "engine/record.h"

#define DEFAULT_TAG "default"

struct reference {
    char space[NAME_SIZE]; /* Empty if there is none. */
    char name[NAME_SIZE];  /* Or an id. */
    char tag[NAME_SIZE];
    bool tagged;
};

int reference_parse(const char *text, struct reference *ret, struct error *err);
/* Appends the tags of an array, each written "tag" or "name:tag", to another that may have some already. */
int reference_read_tags(const json_t *texts, json_t *tags, struct error *err);
/* Whether the name of a template or an image means this one too: it is the same, or lacks only the tag. */
bool reference_covers(const char *name, const char *text);
