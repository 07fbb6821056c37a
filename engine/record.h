/* What is stored of sandboxes and snapshots. The JSON in a record is never changed, so copies on other threads may
 * share it. */
#pragma once

#include "common/json.h"
#include "engine/id.h"
#include "engine/runtime.h"
#include "engine/state.h"

#define TOKEN_SIZE 49
#define NAME_SIZE 129
#define HOST_MASK_SIZE 272
#define ORIGIN_IMAGE "image"

/* What a guest is made of. A snapshot pins it, since memory fits nothing else. */
struct makeup {
    char runtime[16];
    char template_digest[DIGEST_SIZE], envd_digest[DIGEST_SIZE];
    struct resources resources;
};

/* What happens to a sandbox when nobody asks. It outlives a pause. */
struct lifecycle {
    bool auto_pause;        /* At its timeout it pauses, and is not deleted. */
    bool auto_pause_memory; /* Else that pause keeps only the disk. */
    bool auto_resume;       /* A request for a paused sandbox wakes it. */
    int64_t lifetime;       /* As asked for at create. 0: each run is as long as the server allows. */
    int64_t retention;      /* A sandbox that has been at rest for this long is deleted. 0: never. */
    int64_t snapshots;      /* Automatic ones: 1 for on, -1 for off, 0 for as the operator says. */
    json_t *idle;           /* As activity.h describes it, or NULL. */
};

/* How its ports are served. */
struct ingress {
    char traffic_token[TOKEN_SIZE]; /* Empty if they are public. */
    char host_mask[HOST_MASK_SIZE]; /* Replaces Host, unless it is empty. "${PORT}" stands for the port. */
    json_t *https_ports;            /* An array of those that speak TLS. */
    bool hides_loopback;            /* What listens only on the guest's loopback cannot be reached. */
    json_t *exposures;              /* By port: {"open", "public", "created_at", "updated_at"}. Or NULL. */
};

struct sandbox_record {
    char id[ID_SIZE], tenant[ID_SIZE];
    char node[ID_SIZE];
    int64_t epoch; /* Rises when the sandbox changes nodes. The store refuses a write with an older one. */
    enum sandbox_state state;

    char template_id[NAME_SIZE], template_name[NAME_SIZE]; /* As its creator knows them. */
    struct makeup makeup;
    /* What was asked of it, or NULL. Each member may be absent: "name", "template" and "template_digest" are its
     * creator's words, and "cpus", "memory_mib" and "disk_mib" the size that it has or will get when it can. A
     * build's own sandbox has its id as "build", and one from a template has that of the template's as
     * "template_build". A copy has "parent", "family" and, unless it was forked, "parent_snapshot". In a cluster,
     * "origin" is the id of the release that it began as, or ORIGIN_IMAGE. */
    json_t *asked;
    json_t *settings;             /* Its template's, as template/settings.h describes them; or NULL. */
    json_t *metadata, *variables; /* Metadata may hold integers and booleans too. */
    json_t *policy;               /* As egress/policy.h describes it. */
    json_t *volumes;              /* An array of {"id", "name", "path"}, or NULL. */
    struct ingress ingress;
    struct lifecycle lifecycle;
    char access_token[TOKEN_SIZE];
    bool token_required;

    char slot[SLOT_SIZE];        /* Empty while it holds nothing on the host. */
    char host_boot[40];          /* The boot of the host in which the slot was made. */
    char snapshot[ID_SIZE];      /* Its latest, or empty. */
    bool memory_lost;            /* A crash or a reboot ended its processes. Cleared by the next pause. */
    int64_t rewinds;             /* How often its processes have been taken back to an earlier moment. */
    int64_t started_at, ends_at; /* Of its latest run. */
    int64_t rested_at;           /* When that run ended. */
    bool stays_paused;           /* It is suspended only if the host is short of memory. */
    int64_t time_left;           /* Of a run that a drain has interrupted, and that is to go on. Else 0. */
    int64_t recovered_at;        /* When it was last taken from a node that was lost, or 0; */
    int64_t recovered_from;      /* and the moment whose state it then went on from, or 0 if nothing was stored. */
    int64_t changed_at;
    int64_t accessed_at, commanded_at; /* Stored only with other changes. */
};

enum snapshot_kind {
    SNAPSHOT_PASSING,    /* For a pause or a fork: kept only while something needs it. */
    SNAPSHOT_AUTOMATIC,  /* To roll back to: kept by the retention policy. */
    SNAPSHOT_RESTING,    /* Of a suspended or stopped sandbox. Goes to object storage. */
    SNAPSHOT_TEMPLATE,   /* Kept while it has a tag, to create sandboxes from. Goes to object storage. */
    SNAPSHOT_CHECKPOINT, /* To roll back to: kept until it or its sandbox is deleted. */
    SNAPSHOT_LAYER,      /* A step of a build: kept for a while, for the next build. */
};

struct snapshot_record {
    char id[ID_SIZE], tenant[ID_SIZE], node[ID_SIZE];
    char sandbox[ID_SIZE];
    enum snapshot_kind kind;
    bool has_memory;
    struct makeup makeup;
    json_t *volumes;                              /* Those of its sandbox. */
    json_t *variables, *settings;                 /* The second may be NULL. */
    char template_id[NAME_SIZE], name[NAME_SIZE]; /* Of a template. The name may be empty. */
    json_t *tags; /* Of a template, by name: {"at", "build"}. Without "build", its own id stands for that. */
    char cache_key[DIGEST_SIZE]; /* Of all that a build made it from, or empty. */
    char label[NAME_SIZE];
    int64_t created_at;
};

static inline struct sandbox_record record_copy(const struct sandbox_record *record)
{
    json_incref(record->metadata);
    json_incref(record->variables);
    json_incref(record->policy);
    json_incref(record->volumes);
    json_incref(record->ingress.https_ports);
    json_incref(record->ingress.exposures);
    json_incref(record->lifecycle.idle);
    json_incref(record->asked);
    json_incref(record->settings);
    return *record;
}

static inline void record_done(struct sandbox_record *record)
{
    json_decref(TAKE(record->metadata));
    json_decref(TAKE(record->variables));
    json_decref(TAKE(record->policy));
    json_decref(TAKE(record->volumes));
    json_decref(TAKE(record->ingress.https_ports));
    json_decref(TAKE(record->ingress.exposures));
    json_decref(TAKE(record->lifecycle.idle));
    json_decref(TAKE(record->asked));
    json_decref(TAKE(record->settings));
}

static inline void snapshot_record_done(struct snapshot_record *record)
{
    json_decref(TAKE(record->variables));
    json_decref(TAKE(record->settings));
    json_decref(TAKE(record->tags));
    json_decref(TAKE(record->volumes));
}

/* Gives a snapshot these tags if it `gains` them, and else takes them from it. Returns whether that changed it. */
bool snapshot_record_retag(struct snapshot_record *record, json_t *tags, bool gains);

static inline bool record_is_builder(const struct sandbox_record *record)
{
    return json_object_get(record->asked, "build");
}

/* What it starts from when it has no disk: a snapshot's id, ORIGIN_IMAGE, or "". */
const char *record_restart_point(const struct sandbox_record *record);

/* What object storage has of that. */
struct fallback {
    bool stored, has_memory;
    int64_t taken_at;
};

/* For one whose guest and disk were lost with its node. If it ran, it is marked as a drain would, and so is woken. */
void record_fall_back(struct sandbox_record *record, const struct fallback *fallback, int64_t now);
