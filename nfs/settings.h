/* The attributes that a call asks to set: the RFC's sattr3. */
#pragma once

#include "nfs/node.h"

struct settings {
    bool has_mode, has_size;
    mode_t mode;
    uid_t uid; /* These two are -1 to stay as they are. */
    gid_t gid;
    uint64_t size;
    struct timespec times[2]; /* As for utimensat(). */
};

#define SETTINGS_NONE \
    ((struct settings){.uid = (uid_t)-1, .gid = (gid_t)-1, .times = {{0, UTIME_OMIT}, {0, UTIME_OMIT}}})

struct settings settings_get(struct xdr *in);
int settings_apply(const struct settings *settings, const struct node *node);
