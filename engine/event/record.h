/* What is stored of lifecycle events and webhooks. */
#pragma once

#include "engine/record.h"

/* They are stored as bits, so the order never changes. */
enum happening {
    HAPPENING_CREATED,
    HAPPENING_UPDATED,
    HAPPENING_PAUSED,
    HAPPENING_RESUMED,
    HAPPENING_CHECKPOINTED,
    HAPPENING_KILLED,
    HAPPENING_COUNT
};

#define HAPPENING_BIT(happening) ((int64_t)1 << (happening))
#define HAPPENINGS_ALL (HAPPENING_BIT(HAPPENING_COUNT) - 1)

struct lifecycle_event {
    char id[ID_SIZE]; /* A UUIDv7, which has its time and sorts in the order of the events. */
    char tenant[ID_SIZE], sandbox[ID_SIZE];
    int64_t kind;                                /* One bit. */
    char template_id[NAME_SIZE], build[ID_SIZE]; /* The second may be empty. */
    json_t *metadata;                            /* NULL if it was too large. */
    int64_t cpus, memory_mib;
    int64_t started_at; /* Of the sandbox's latest run. */
    int64_t ran_for;    /* If the event ended that run. Else -1. */
    int64_t ends_at;    /* If the event moved the run's end. Else 0. */
    char reason[16];    /* Of a kill: "request", "timeout" or "orphaned". */
};

struct history_query {
    char tenant[ID_SIZE], sandbox[ID_SIZE]; /* The second may be empty. */
    int64_t kinds, offset, limit;
    bool oldest_first;
};

#define WEBHOOKS_MAX 10 /* Of a tenant. */
#define WEBHOOK_SECRET_MAX 512

struct webhook_record {
    char id[ID_SIZE], tenant[ID_SIZE];
    char name[257], url[2049];
    char sealed[2 * WEBHOOK_SECRET_MAX]; /* Its signing secret, as secret/custody.h gives it. */
    int64_t kinds;
    bool enabled;
    int64_t created_at;
};

struct webhook_change {
    enum {
        WEBHOOK_ADD,
        WEBHOOK_UPDATE,
        WEBHOOK_REMOVE
    } verb;
    struct webhook_record record; /* An update leaves alone what is empty or 0 here. */
    bool sets_enabled;
};

/* An event that a webhook is owed. */
struct delivery {
    struct lifecycle_event event;
    int64_t attempts, due_at;
};

struct backlog {
    int64_t size, dropped;
    struct delivery next; /* Unless the size is 0. */
};
