/* The engine's parts, for each other. Worker threads may read what is set at open; all else is the loop's. */
#pragma once

#include "common/worker.h"
#include "egress/egress.h"
#include "engine/activity.h"
#include "engine/admission.h"
#include "engine/datadir.h"
#include "engine/disk/pool.h"
#include "engine/drain.h"
#include "engine/engine.h"
#include "engine/guest/channel.h"
#include "engine/guest/events.h"
#include "engine/image/image.h"
#include "engine/janitor.h"
#include "engine/order/order.h"
#include "engine/snapshot/snapshot.h"
#include "engine/template/reference.h"
#include "engine/template/template.h"
#include "engine/tenant/keyring.h"
#include "engine/tenant/quota.h"
#include "engine/warm/warm.h"

struct sandbox {
    struct sandbox_record record; /* First, so that a pointer to one is a pointer to the other. */
    struct engine *engine;
    struct journal journal;
    TAILQ_HEAD(, operation) operations; /* The first is under way. */
    struct operation *completing;       /* While its completion runs. */

    /* While it has a guest, and no operation has borrowed that. */
    struct guest *guest;
    struct watch *exit;
    enum {
        RESTRAINT_OFF,
        RESTRAINT_ON,
        RESTRAINT_UNKNOWN /* The guest was adopted, has a snapshot's memory, or could not be told. */
    } restraint;
    /* While it runs. */
    struct channel *channel;
    struct events *events;
    uint32_t epoch;

    /* For schedule.c. Times are of the wall clock. */
    struct timer *timer;
    int64_t disk_saved_at, memory_saved_at; /* The latest tries. */
    int64_t disk_kept_at, memory_kept_at;   /* The latest of those that succeeded. */
    int64_t retry_at, retry_delay;
    struct timespec disk_changed; /* The image's mtime at its latest automatic snapshot. */
    bool drain_retries;           /* A drain has failed with it for a reason that will pass. */
    bool hurried;                 /* The host is short of memory. */

    /* For cluster/transit.c. */
    int64_t calm_since; /* A drain has held its new requests since then. Monotonic, or 0. */
    bool crowded_out;   /* It is to wake on another node. */
    bool leaving;       /* It must get no operation. */

    struct tally { /* Of its snapshots, for the curator. */
        int64_t disk, full, archived;
    } tally;
    TAILQ_ENTRY(sandbox) link;
};

TAILQ_HEAD(sandbox_list, sandbox);

/* Each kind of work has threads of its own, so that the slow never holds up the quick. */
enum crew {
    CREW_STARTERS,
    CREW_CLAIMERS, /* Of warm guests. */
    CREW_WARMERS,
    CREW_SAVERS,    /* Of disks. */
    CREW_DUMPERS,   /* Of memory. */
    CREW_RESTORERS, /* From a snapshot in the pool. */
    CREW_FETCHERS,  /* From one in object storage. */
    CREW_REMOVERS,
    CREW_METERS,
    CREW_FILERS,    /* In volumes. */
    CREW_BUILDERS,  /* One thread for each build under way. */
    CREW_CLERK,     /* One thread, so that what it reads and writes in the database keeps its order. */
    CREW_OPERATOR,  /* Reloads, backups and resizes of the pool. */
    CREW_COURIERS,  /* Of webhooks. */
    CREW_SCOUTS,    /* In a cluster: the short questions that requests wait for. */
    CREW_SURVEYORS, /* And the long ones. */
    CREW_COUNT,
};

struct engine {
    /* Set at open. */
    struct engine_options options;
    const struct runtime *runtime; /* Set once it is open. */
    struct error no_memory;        /* Why memory cannot be saved, if it cannot. */
    struct datadir datadir;
    struct store *store;
    struct cluster *cluster; /* NULL on one host. */
    struct archive *archive;
    struct images *images;
    struct keyring keyring;
    struct audit *audit;
    struct secrets *secrets;
    struct provision provision;
    struct egress *egress;
    struct pool pool;
    struct template base;
    char envd_digest[DIGEST_SIZE], gateway_digest[DIGEST_SIZE];
    char *host_boot;
    int64_t host_cpus, memory_max;

    struct workers *crews[CREW_COUNT];
    struct janitor *janitor;
    struct admission admission;
    struct warm *warm;
    struct webhooks *webhooks;
    struct error pool_full;
    char **quarantine;
    bool sweep_due, resizing;
    atomic_bool closing;
    struct drain drain;
    struct staging *staging; /* The backup that is being gathered, or NULL. */
    json_t *aliases;         /* An array of all that reloads have set, since a build may still be reading one. */

    void *by_id; /* A tsearch() tree of both lists. */
    struct sandbox_list live, deleted;
    size_t live_count, deleted_count;
    struct snapshot_list snapshots; /* Newest first. */
    struct order_book orders;
    struct builder *builder;
    json_t *template_entries;     /* By tenant (template/entry.h). */
    TAILQ_HEAD(, volume) volumes; /* Oldest first. */
};

/* If not, it has no pool, object storage, gateway, secrets or webhooks either. */
static inline bool runs_sandboxes(const struct engine *engine)
{
    return engine->options.cluster.role != ROLE_API;
}

/* engine.c */
/* What all sandboxes may have together. */
int host_memory_max(int64_t reserve_mib, int64_t *ret, struct error *err);
int engine_open_archive(const struct engine_options *options, const struct datadir *datadir, struct archive **ret,
                        struct error *err);

/* sandbox.c: the sandboxes in memory. */
struct sandbox *sandbox_new(struct engine *engine, struct sandbox_record record);
void sandbox_free(struct sandbox *sandbox);
/* Moves a deleted one out of sight. */
void sandbox_retire(struct sandbox *sandbox);
/* Takes a guest, and watches for its death. */
void sandbox_keep_guest(struct sandbox *sandbox, struct guest *guest);
struct guest *sandbox_lend_guest(struct sandbox *sandbox);
/* Opens the channel, or continues its streams, to an envd that has opened `epoch`. */
void sandbox_connect(struct sandbox *sandbox, uint32_t epoch);
/* Breaks every stream. */
void sandbox_disconnect(struct sandbox *sandbox);

static inline struct sandbox *sandbox_of(const struct sandbox_record *record)
{
    return (struct sandbox *)record;
}

static inline bool sandbox_exists(const struct engine *engine, const char *id)
{
    const struct sandbox_record *record = engine_find(engine, NULL, id);
    return record && record->state != STATE_DELETED;
}

/* audit/ */
void audit_open(struct engine *engine);
bool audit_busy(const struct engine *engine);
/* Blocks to write what is left. */
void audit_close(struct engine *engine);
extern const struct chore audit_chore;
/* For one that has ended, and that no client asked for. */
void audit_unasked(const struct operation *operation);
void audit_failed_order(struct engine *engine, const struct order_record *order);
secret_reporter audit_secret_use;

/* schedule.c: sets the timer for whatever is next to happen to a sandbox unasked. */
void schedule_update(struct sandbox *sandbox);
void schedule_act(void *data); /* The timer's callback. */

/* activity.c */
enum idle_action {
    IDLE_NONE,
    IDLE_PAUSE,
    IDLE_SUSPEND,
    IDLE_STOP,
    IDLE_DELETE
};
/* The next thing that its idle policy would change, and when. */
enum idle_action idle_next(const struct sandbox *sandbox, int64_t *ret_time);

/* order/ */
/* Takes up those that an earlier server left open. */
int orders_recover(struct engine *engine, struct error *err);
/* Likewise those that another node has. Takes their JSON. */
void orders_adopt(struct engine *engine, struct order_record *records, size_t count);
/* Whether the store has yet to hear how one of that sandbox's has ended. */
bool orders_are_open(const struct engine *engine, const char *sandbox);
void orders_close(struct engine *engine);
const char *order_id(const struct order *order);
/* Tells watchers that an operation which is part of no order has begun, or has ended. */
void orders_note_operation(const struct operation *operation, bool ended);

/* backup/ */
extern const struct chore staging_chore;

/* build/ */
int builder_open(struct engine *engine, struct error *err);
/* Has the builds under way fail soon. Both accept an engine without a builder. */
void builder_stop(struct engine *engine);
void builder_close(struct engine *engine);
/* Takes what the records hold. One that had not finished fails. */
void builds_adopt(struct engine *engine, struct build_record *records, size_t count);
bool builder_is_busy_for(const struct engine *engine, const char *tenant);
/* Those of a tenant, apart from one that an order has begun since it was last not busy. They stay in the store. */
void builds_forget(struct engine *engine, const char *tenant);
extern const struct chore build_chore;

/* slot.c: what a guest holds on the host. These block. */
struct slot {
    struct guest_spec spec;
    char *disk, *template_image, *envd;
};
/* Does the part of a claim that is the same for all guests, so that the real one finds its files in place. */
int slot_furnish(const struct engine *engine, struct guest *guest, int64_t deadline, struct error *err);
struct furnish_hook slot_furnish_hook(const struct engine *engine);
struct slot slot_of(const struct engine *engine, const struct sandbox_record *record, int64_t deadline);
void slot_done(struct slot *slot);
#define cleanup_slot __attribute__((cleanup(slot_done)))
/* Cuts its connections and kills what runs there. */
int slot_end(const struct engine *engine, const char *slot, struct error *err);
/* And removes its disk. */
int slot_clear(const struct engine *engine, const char *slot, struct error *err);
/* What is free beyond the reserve. This and the next three do not block. */
int host_spare_memory(const struct engine *engine, int64_t *ret_mib, struct error *err);
/* With less than this to spare, the host is short of memory. */
int64_t host_short_below_mib(const struct engine *engine);
/* Both fail with -ENOMEM unless that much is spare. */
int host_check_memory(int64_t spare_mib, int64_t mib, struct error *err);
int host_has_memory(const struct engine *engine, int64_t mib, struct error *err);

/* recovery.c */
int recover(struct engine *engine, struct error *err);

/* chores.c and snapshot/curator.c */
extern const struct chore pool_chore, memory_chore, quarantine_chore, prune_chore, archive_chore, collect_chore;
/* Says that guests may have come or gone, or that a volume was used. */
void chores_stir(struct engine *engine);
/* Keeps trying to clear a slot. */
void quarantine(struct engine *engine, const char *slot, const struct error *why);
/* NULL unless guests may write no more. */
const struct error *pool_is_full(const struct engine *engine);
/* Says that some snapshot may have become wanted or unwanted. */
void curator_wake(struct engine *engine);

/* snapshot/templates.c */
bool template_is_base(const struct reference *reference);
struct snapshot *template_find(const struct engine *engine, const char *tenant, const struct reference *reference,
                               bool any_tag);
/* Sets *ret to NULL for the built-in template. */
int template_resolve(const struct engine *engine, const char *tenant, const char *text, struct snapshot **ret,
                     struct error *err);
/* As store_retag(), for the snapshots in memory. */
void template_retag(struct engine *engine, const struct snapshot_record *snapshot, json_t *tags, bool gains);
/* As a snapshot holds them, from an array of names. */
json_t *tags_assign(const json_t *names, const char *build);
/* The local name that the operator has given for a template or an image, or NULL. */
const char *template_alias(const struct engine *engine, const char *text);
/* Fills in the template's id, name and tag. `text` may be NULL. */
int template_name(const struct engine *engine, struct snapshot_record *record, const char *text, struct error *err);

/* snapshot/merge.c: makes memory agree with what store_list_releases() gave. Empties the records that it takes. */
void templates_merge(struct engine *engine, const char *tenant, struct stored_snapshot *stored, size_t count,
                     json_t *entries);

/* lifecycle/ */
enum end_reason {
    END_KILLED,
    END_EXPIRED,
    END_RETENTION,
    END_IDLE,
    END_ABANDONED
};
void lifecycle_delete(struct sandbox *sandbox, enum end_reason reason, struct completion completion);
/* Takes one that runs or is paused a step further towards having no guest. The outcome is EBUSY for any other. */
void lifecycle_drain(struct sandbox *sandbox, struct completion completion);
/* Of one that runs or is paused: a passing snapshot. The outcome is EBUSY for any other. */
void lifecycle_capture(struct sandbox *sandbox, bool with_memory, struct completion completion);
/* The guest is gone. */
void lifecycle_crash(struct sandbox *sandbox);
void lifecycle_checkpoint(struct sandbox *sandbox, enum snapshot_kind kind, bool with_memory,
                          struct completion completion);
/* One that is kept until it is deleted, and has that id. This and a fork also work on a paused sandbox in an order. */
void lifecycle_keep_checkpoint(struct sandbox *sandbox, const char *id, const char *label, bool with_memory,
                               struct completion completion);
void lifecycle_save_layer(struct sandbox *sandbox, const char *key, json_t *settings, bool with_memory,
                          struct completion completion);
/* A sandbox for a build, which is listed nowhere. Takes the record's JSON. It boots from the disk of `source`, or from
 * the image that the record names if that is NULL. */
void lifecycle_create_builder(struct engine *engine, struct sandbox_record record, struct snapshot *source,
                              struct completion completion);
/* `ids` is an array with one for each child, or NULL for new ones. */
void lifecycle_fork(struct sandbox *sandbox, size_t count, json_t *ids, int64_t lifetime,
                    struct fork_completion completion);
/* A new sandbox like its parent, from a snapshot of that. The id may be NULL. */
void lifecycle_create_child(const struct sandbox_record *parent, struct snapshot *snapshot, const char *id,
                            int64_t lifetime, struct completion completion);
/* As engine_use(), but always in its turn. */
void lifecycle_use(struct sandbox *sandbox, enum use use, struct completion completion);

/* engine.c, for work with the server stopped. The first only takes the data directory; the second adds the pool and the
 * runtime. engine_close() undoes both. */
int engine_open_idle(const struct engine_options *options, struct engine **ret, struct error *err);
int engine_open_disks(struct engine *engine, struct error *err);
