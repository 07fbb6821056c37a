/* The lifecycle engine, as the APIs and the server see it. It knows no wire format and no particular runtime.
 * Loop thread only. What it hands out is valid until the caller returns to the loop. */
#pragma once

#include "common/stream.h"
#include "engine/journal.h"
#include "engine/record.h"

struct engine;

struct engine_options {
    const struct runtime *runtime;
    const char *data_dir, *cache_dir;
    struct resources defaults;
    int64_t max_lifetime_seconds;
    int64_t max_sandboxes; /* 0: as many as fit. */
    int64_t max_pool_mib;  /* 0: as much as fits. */
    int64_t memory_reserve_mib;
    int64_t memory_overcommit;
};

extern const struct host_check engine_checks[]; /* Up to one without a name. */

/* Blocks, for minutes if a template must be built. Adopts the sandboxes that an earlier server left running. */
int engine_open(const struct engine_options *options, struct engine **ret, struct error *err);
/* Refuses further creates, and runs the loop until the operations under way have finished. */
void engine_drain(struct engine *engine);
/* Drains first. Sandboxes keep running; returns how many. */
size_t engine_close(struct engine *engine);
/* With no server running: ends a data directory's sandboxes and removes all that is alcove's. */
int engine_reset(const struct runtime *runtime, const char *data_dir, struct error *err);

/* Returns the id of the key's tenant, or NULL. */
const char *engine_authenticate(const struct engine *engine, const char *key);
int64_t engine_max_lifetime(const struct engine *engine);
/* Returns the id of the template that a name means, or NULL. */
const char *engine_find_template(const struct engine *engine, const char *reference);

/* Finds a sandbox in any state; recently deleted ones stay for their journals. A NULL tenant means any. */
const struct sandbox_record *engine_find(const struct engine *engine, const char *tenant, const char *id);
/* Walks those that are not deleted, in no particular order. Start with NULL. */
const struct sandbox_record *engine_next(const struct engine *engine, const struct sandbox_record *previous);
const struct journal *engine_journal(const struct sandbox_record *sandbox);
/* Opens a stream for HTTP to a running sandbox's envd. */
struct stream *engine_dial(const struct sandbox_record *sandbox);

/* Every change is an operation. Those of one sandbox run in the order asked, and each reports its outcome, later. */
struct outcome {
    const struct error *error; /* NULL for success. -ENOENT: the sandbox ended first. */
    const struct sandbox_record *sandbox;
    bool replayed; /* An earlier create with the same idempotency key made this sandbox. */
};

struct completion {
    void (*run)(void *data, const struct outcome *outcome); /* May be NULL. */
    void *data;
};

struct create_request {
    const char *tenant, *template;
    int64_t cpus, memory_mib; /* 0: the default. */
    int64_t lifetime;
    json_t *metadata, *variables; /* Either may be NULL. */
    bool internet_allowed, token_required;
    const char *idempotency_key, *fingerprint; /* Both NULL, or neither. */
};

/* Fails at once with -ENOENT for an unknown template or -EINVAL for a size that this host cannot give. Its outcome may
 * be EDQUOT at the limit of sandboxes, ENOMEM or ENOSPC on a full host, and EEXIST or EINPROGRESS for the key. */
int engine_create(struct engine *engine, const struct create_request *request, struct completion completion,
                  struct error *err);
/* Moves the end to `lifetime` from now, within the longest lifetime. */
void engine_set_lifetime(const struct sandbox_record *sandbox, int64_t lifetime, bool only_extend,
                         struct completion completion);
void engine_delete(const struct sandbox_record *sandbox, struct completion completion);
/* Deletes a sandbox whose creator never learnt of it, and frees its idempotency key for a retry. */
void engine_abandon(const struct sandbox_record *sandbox);
