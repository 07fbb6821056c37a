/* The lifecycle engine, as the APIs and the server see it. It knows no wire format and no particular runtime.
 * Loop thread only. What it hands out is valid until the caller returns to the loop. */
#pragma once

#include "common/listener.h"
#include "common/stream.h"
#include "engine/archive/archive.h"
#include "engine/audit/ticket.h"
#include "engine/journal.h"
#include "engine/provision/provision.h"
#include "engine/record.h"
#include "engine/secret/secrets.h"

struct engine;

struct snapshot_options {
    const char *tool;                         /* For the runtime's enable_memory(). */
    int64_t suspend_after_seconds;            /* Of being paused. */
    int64_t keep_local_seconds;               /* How long the pool keeps an unused copy of what is in object storage. */
    int64_t disk_interval_seconds, disk_keep; /* Automatic ones. An interval of 0 means none. */
    int64_t full_interval_seconds, full_keep;
};

struct build_options {
    int64_t at_once;
    _Atomic int64_t timeout_seconds;
    _Atomic int64_t cache_seconds; /* How long a step that no build has used is kept. */
    _Atomic int64_t max_upload_mib;
    _Atomic int keep_variables; /* Those of ENV steps reach sandboxes' commands. */
    /* By a local template's name, an array of the templates and images that it stands for; or NULL. */
    json_t *_Atomic aliases;
};

struct warm_options {
    int64_t min, max;       /* For each template and size in use. With a `max` of 0 there are no pools. */
    int64_t idle_seconds;   /* How long a create counts as recent. */
    int64_t max_memory_mib; /* Of all pools together. 0: an eighth of what sandboxes may have. */
};

/* What is atomic here is read by workers, and can change while they run (reload.h). */
/* Words an event for a webhook: appends the body, and returns a strv of headers' names and values. Any thread. */
typedef char **webhook_composer(const char *webhook, const char *secret, const struct lifecycle_event *event,
                                struct buf *body);

struct event_options {
    int64_t retention_days;
    int64_t max_records; /* Of one tenant. */
    webhook_composer *compose;
};

#define DATABASE_VARIABLE "ALCOVE_DATABASE_URL"

enum cluster_role {
    ROLE_NODE,
    ROLE_API /* It runs no sandboxes, and its runtime is never opened. */
};

struct cluster_options {
    const char *database; /* NULL for one host. */
    const char *key_file;
    int role;                                          /* enum cluster_role */
    const char *name, *listen, *advertise, *cpu_class; /* Each may be NULL. */
    unsigned port;                                     /* On which it listens for the others. */
    int64_t lease_seconds, connections, volume_backup_seconds;
};
#define CLUSTER_DEFAULTS ((struct cluster_options){.lease_seconds = 30, .connections = 8, .volume_backup_seconds = 60})

struct engine_options {
    const struct runtime *runtime;
    const char *data_dir, *cache_dir;
    struct resources defaults;
    _Atomic int64_t max_lifetime_seconds;
    int64_t max_sandboxes;      /* 0: as many as fit. */
    int64_t max_pool_mib;       /* 0: as much as fits. */
    _Atomic int64_t volume_mib; /* The size of a new volume. */
    int64_t memory_reserve_mib;
    _Atomic int64_t memory_overcommit;
    int64_t queue_seconds; /* How long a guest waits for room on the host. */
    struct snapshot_options snapshots;
    struct build_options builds;
    struct warm_options warm;
    struct audit_options audit;
    struct event_options events;
    struct cluster_options cluster;
    const char *initial_key;        /* May be NULL. It replaces the key in the data directory. */
    const char *login_password;     /* May be NULL. It stands for the key in the data directory. */
    json_t *network, *secrets;      /* The operator's sections of those names. Either may be NULL. */
    json_t *images;                 /* Likewise. */
    int sharing;                    /* enum sharing */
    const char *public_url;         /* As clients know the server: a scheme, a host and perhaps a port. */
    const char *public_domain;      /* Sandboxes' ports have their names below this. It may end in a port. */
    struct archive_options storage; /* The engine fills in the node, and a directory if there is none. */
};

extern const struct host_check engine_checks[]; /* Up to one without a name. */

/* Blocks, for minutes if a template must be built. Adopts the sandboxes that an earlier server left. */
int engine_open(const struct engine_options *options, struct engine **ret, struct error *err);
/* Whether it starts no guests, because it is being drained (drain.h) or is stopping. */
bool engine_is_draining(const struct engine *engine);
/* Refuses further creates, and runs the loop until the operations under way have finished. */
void engine_wind_down(struct engine *engine);
/* Winds down first. Sandboxes stay as they are; returns how many there are. */
size_t engine_close(struct engine *engine);
/* With no server running: ends a data directory's sandboxes and removes all that is alcove's, in object storage too. */
int engine_reset(const struct engine_options *options, struct error *err);

/* With no server running: the name of the runtime that a data directory's sandboxes and snapshots need, or NULL. */
char *engine_stored_runtime(const char *data_dir);
/* The program that guests run first. */
const void *engine_envd(size_t *ret_size);

/* Whether it is a key or a login token, even an expired one. */
bool engine_is_credential(const struct engine *engine, const char *text);
/* For what clients hold on the server's behalf. Replacing the key in the data directory voids every signature. */
char *engine_sign(const struct engine *engine, const char *text, char mac[static DIGEST_SIZE]);
/* The namespace of a tenant's templates. */
const char *engine_tenant_name(const struct engine *engine, const char *tenant);
struct secrets *engine_secrets(const struct engine *engine);
/* Of one run. A sandbox that pauses starts a new one. */
int64_t engine_max_lifetime(const struct engine *engine);
/* What the built-in template makes on this server. */
struct makeup engine_base(const struct engine *engine);
/* When that was built. */
int64_t engine_base_time(const struct engine *engine);
/* Returns the id of the template that a name means, or NULL. */
const char *engine_find_template(const struct engine *engine, const char *tenant, const char *text);

/* The snapshot that a create from that template would use. NULL if there is none, as for "base". */
const struct snapshot_record *engine_find_release(const struct engine *engine, const char *tenant, const char *text);
/* Walks a tenant's snapshots that are templates, newest first. Start with NULL. */
const struct snapshot_record *engine_next_release(const struct engine *engine, const char *tenant,
                                                  const struct snapshot_record *previous);
/* Whether a build made it, and not a client out of a sandbox. */
bool engine_release_is_built(const struct snapshot_record *release);

/* Finds a sandbox in any state; recently deleted ones stay for their journals. A NULL tenant means any. */
const struct sandbox_record *engine_find(const struct engine *engine, const char *tenant, const char *id);
/* Walks those that are not deleted, in no particular order. Start with NULL. */
const struct sandbox_record *engine_next(const struct engine *engine, const struct sandbox_record *previous);
/* Likewise, newest first. */
const struct snapshot_record *engine_next_snapshot(const struct engine *engine, const struct snapshot_record *previous);
/* NULL also for one that is only passing, which no client knows of. */
const struct snapshot_record *engine_find_snapshot(const struct engine *engine, const char *tenant, const char *id);
/* Whether object storage has all of it. */
bool engine_snapshot_is_stored(const struct snapshot_record *snapshot);
/* Whether a sandbox at rest will wake with its processes as it left them. */
bool engine_has_memory(const struct sandbox_record *sandbox);
const struct journal *engine_journal(const struct sandbox_record *sandbox);
/* Opens a stream for HTTP to a running sandbox's envd. */
struct stream *engine_dial(const struct sandbox_record *sandbox);

/* From now on `on_visitor` gets a socket for each connection that a sandbox makes to a sandbox's public name. On it
 * comes plain HTTP, whose Host the caller's policy allows. */
void engine_accept_visitors(struct engine *engine, accept_callback *on_visitor, void *data);

/* Every change is an operation. Those of one sandbox run in the order asked, and each reports its outcome, later.
 * One that fails leaves the sandbox as it was. */
struct outcome {
    /* NULL for success. ENOENT: the sandbox ended first. EBUSY: its state does not allow this. EDQUOT: the limit of
     * sandboxes or a quota is reached. ENOMEM, ENOSPC: the host is full. EAGAIN: envd or object storage does not
     * answer. */
    const struct error *error;
    const struct sandbox_record *sandbox;
    const struct snapshot_record *snapshot; /* One that it made. */
    bool replayed;                          /* An earlier create with the same idempotency key made this sandbox. */
    bool woke;
};

struct completion {
    void (*run)(void *data, const struct outcome *outcome); /* May be NULL. */
    void *data;
};

struct create_request {
    const char *tenant, *template;
    const char *snapshot;               /* If set, the id of one to use in place of the template. */
    const char *id;                     /* NULL for a new one. */
    int64_t cpus, memory_mib, disk_mib; /* 0: the template's. */
    struct lifecycle lifecycle;
    json_t *asked, *metadata, *variables; /* Each may be NULL. The size is added to the first. */
    json_t *policy;         /* egress/policy.h, or NULL. If it names no profiles, the operator's default is added. */
    struct ingress ingress; /* Its token is made here, and its array may be NULL. */
    json_t *volumes; /* An array of {"name", "path"}, or NULL. A snapshot's memory is used only with all of its own. */
    bool ports_private, token_required;
    struct idempotency idempotency; /* Its key may be NULL. */
    /* May be NULL. Gets the completion's data, and says whether waiting for room has become pointless. */
    bool (*is_abandoned)(const void *data);
};

/* Fails with -EDQUOT if the host's limit of sandboxes, or a quota of the tenant's, would refuse it now. */
int engine_check_quota(struct engine *engine, const struct create_request *request, struct error *err);
/* Likewise for one more snapshot that is kept. */
int engine_check_snapshot_quota(struct engine *engine, const char *tenant, struct error *err);
/* Fails at once with -ENOENT for an unknown template, -EINVAL for a bad policy or size, or -ERANGE for a size that this
 * host cannot give. Its outcome may also be EEXIST or EINPROGRESS, for the key. */
int engine_create(struct engine *engine, const struct create_request *request, struct completion completion,
                  struct error *err);
/* Moves a running sandbox's end to `lifetime` from now, within the longest lifetime. */
void engine_set_lifetime(const struct sandbox_record *sandbox, int64_t lifetime, bool only_extend,
                         struct completion completion);
void engine_set_retention(const struct sandbox_record *sandbox, int64_t retention, struct completion completion);
/* Replaces its policy (egress/policy.h) and cuts the flows that are now refused. Fails at once with -EINVAL. */
int engine_set_policy(const struct sandbox_record *sandbox, json_t *policy, struct completion completion,
                      struct error *err);
/* Makes all of these changes, or none. Each member may be absent:
 *
 *     "metadata", "policy"  replace the sandbox's. The caller has checked the policy
 *     "idle"                likewise (activity.h), and restarts its clocks
 *     "idle_delay"          changes only the time of an idle policy that has one stage; else the outcome is ENOTSUP
 *     "snapshots"           whether it gets automatic ones
 *     "cpus", "memory_mib"  take effect as soon as the runtime can do that, and at the latest at a boot. The outcome is
 *                           ERANGE if this host cannot give them
 *     "exposure"            {"port", "open", "public"}, of which the last may be absent. EDQUOT: too many are open */
void engine_update(const struct sandbox_record *sandbox, json_t *changes, struct completion completion);
void engine_delete(const struct sandbox_record *sandbox, struct completion completion);
/* Deletes a sandbox whose creator never learnt of it, and frees its idempotency key for a retry. */
void engine_abandon(struct engine *engine, const char *id);

struct pause_request {
    bool keep_memory; /* Else it stops: only its disk is kept. */
    bool strict;      /* Fail if envd does not answer. */
    bool stay;        /* It is not suspended unless the host is short of memory. */
    bool abrupt;      /* A guest with a kernel of its own is given no time to write out what that has cached. */
    bool for_drain;   /* The time that it has left is kept, and object storage need not answer. */
};

/* Of a running sandbox. It is frozen with its disk synced, and as a rule suspends by itself a while later. */
void engine_pause(const struct sandbox_record *sandbox, struct pause_request request, struct completion completion);
/* Of a paused one: saves its memory and releases all that it holds. */
void engine_suspend(const struct sandbox_record *sandbox, struct completion completion);
/* Of one that runs, is paused or is suspended: ends its processes and keeps its disk. */
void engine_stop(const struct sandbox_record *sandbox, struct completion completion);

enum wake_kind {
    WAKE_ANY,        /* With its memory if it has that. One that runs already has its end put off. */
    WAKE_FROM_DISK,  /* Likewise, but one at rest boots afresh. */
    WAKE_ON_TRAFFIC, /* Only with its memory. One that runs already is left as it is. */
};

void engine_wake(const struct sandbox_record *sandbox, enum wake_kind kind, int64_t lifetime,
                 struct completion completion);
/* Makes it run from one of its own snapshots, with memory if that has it. The outcome is EINVAL for any other. */
void engine_rollback(const struct sandbox_record *sandbox, const char *snapshot, int64_t lifetime,
                     struct completion completion);

/* Likewise, but leaves it stopped, with that snapshot's disk. */
void engine_rewind(const struct sandbox_record *sandbox, const char *snapshot, struct completion completion);

/* The next three leave the sandbox running, with its streams intact. Where memory cannot be saved, the snapshot has
 * only the disk, and says so. */
/* One more snapshot to roll back to. */
void engine_checkpoint(const struct sandbox_record *sandbox, bool with_memory, struct completion completion);
/* `name` may be NULL. Fails at once with -EINVAL for a bad one. */
int engine_make_template(const struct sandbox_record *sandbox, const char *name, bool with_memory,
                         struct completion completion, struct error *err);

struct fork_completion {
    /* Either `error` is set, or there is an outcome for each child. */
    void (*run)(void *data, const struct error *error, const struct outcome *children, size_t count);
    void *data;
};

void engine_fork(const struct sandbox_record *sandbox, size_t count, int64_t lifetime,
                 struct fork_completion completion);

/* Fails at once with -EBUSY if a sandbox at rest would wake from it. */
int engine_delete_snapshot(struct engine *engine, const struct snapshot_record *snapshot, struct completion completion,
                           struct error *err);
/* Moves an array of tags to a release from the others of its template; or, unless it `gains` them, removes them from
 * all. A tag may be written "name:tag". Fails at once with -EINVAL. */
int engine_retag(struct engine *engine, const struct snapshot_record *release, const json_t *tags, bool gains,
                 struct completion completion, struct error *err);
/* With all its tags. Fails at once with -ENOENT, or with -EINVAL while a sandbox made from it exists. */
int engine_delete_template(struct engine *engine, const char *tenant, const char *text, struct completion completion,
                           struct error *err);
