/* The native API's file verbs, as envd/protocol.h defines them. The host has checked each request's shape. */
#pragma once

#include "envd/files/transfer.h"
#include "envd/protocol.h"

struct verb_call;
typedef int verb_function(struct verb_call *call, struct error *err);

enum verb_flag {
    VERB_AS_USER = 1 << 0, /* `blocking` has the user's rights to files, and not root's. */
    VERB_BINDS = 1 << 1,   /* Its key refuses any other request. */
    VERB_REPLAYS = 1 << 2, /* With VERB_BINDS: a repeat gets the first outcome. It has no reply but that. */
    VERB_LONG_REPLY = 1 << 3
};

struct verb {
    const char *name;
    unsigned flags;
    verb_function *blocking, *finish; /* On a thread, and then on the loop. Either may be NULL. */
};

struct verb_call {
    struct transfer transfer;
    json_t *request;
    struct user user;
    struct buf reply;

    /* The verb's own. `release`, if set, is called with `data` at the end. */
    void *data;
    callback *release;

    /* The rest is for verb.c. */
    const struct verb *verb;
    struct buf body;
    int64_t cost;
    bool admitted, worked;
    struct error failure;
    TAILQ_ENTRY(verb_call) link;
};

/* NULL unless it is the path of one. */
const struct verb *verb_find(const char *path);
void verb_serve(struct http_exchange *exchange, const struct verb *verb);

/* Resolves the path of that `key` as the call's user means it. */
int verb_path(const struct verb_call *call, const json_t *object, const char *key, char **ret, struct error *err);
/* Adds a line to the reply, and takes the value. Fails with -E2BIG if the host would take no more. */
int verb_reply_line(struct verb_call *call, json_t *value, struct error *err);

/* Opens a path unless it leads to a FIFO, a device or the like, which could block or act. Returns the descriptor. */
int open_regular(const char *path, int flags, struct error *err);

verb_function verb_stat, verb_list, verb_read;
verb_function verb_write, verb_write_batch, verb_mkdir, verb_remove, verb_rename;
verb_function changes_arm, changes_enable, changes_disable, changes_report;
