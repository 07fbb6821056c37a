/* Makes the list of files for a claim, whose format envd/provision.h gives. */
#pragma once

#include "common/json.h"

/* A template can spare its sandboxes the cost of a place by making it a link into this directory. */
#define GUEST_FILES "/etc/alcove/"

struct place {
    const char *path, *how, *needs;
    int mode;
    const char *const *seeds; /* Ends with NULL. */
};

/* `places` ends with one that has no path. */
void files_add(json_t *files, const char *text, const struct place *places);
#define FILES_ADD(files, text, ...) files_add(files, text, (const struct place[]){__VA_ARGS__, {0}})

/* Lets these variables, with a space between each two, pass through sudo. `name` is that of the rule's file. */
void files_keep_variables(json_t *files, const char *name, const char *variables);
