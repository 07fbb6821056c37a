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
