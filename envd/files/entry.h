/* E2B's EntryInfo. Safe on any thread. */
#pragma once

#include "common/json.h"
#include "envd/user.h"

/* Carries the last owner and group from one entry to the next. Start it as zeroes, apart from `brief`. */
struct entry_context {
    bool brief; /* Only name, type and path. */
    uid_t uid;
    gid_t gid;
    char owner[LOGIN_NAME_MAX], group[LOGIN_NAME_MAX];
};

/* `path` is clean and absolute. */
int entry_describe(struct entry_context *context, const char *path, json_t **ret, struct error *err);
/* Whether it is a directory, and not a link to one. */
bool entry_is_directory(const char *path);
char *entry_join(const char *directory, const char *name);
