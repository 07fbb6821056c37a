/* What is stored of secrets. As with sandboxes, the JSON in a record is never changed. */
#pragma once

#include "engine/record.h"

#define SECRET_VALUE_MAX KIB(64)

/* Where, until when and how often a tenant's sandboxes may use a secret. */
struct secret_scope {
    json_t *hosts;           /* An array of targets (egress/target.h). Empty: any host that has a rule for it. */
    int64_t expires_at;      /* 0: never. */
    int64_t rate_per_minute; /* 0: no limit. */
};

struct secret_record {
    char id[ID_SIZE], tenant[ID_SIZE], name[NAME_SIZE];
    char alias[ID_SIZE]; /* Random. If it has one, its name does not resolve. */
    int64_t version;
    char *sealed, *source; /* It has one of these: see seal.h and source.h. */
    struct secret_scope scope;
    json_t *labels;
    bool defined; /* By the operator's settings. */
    char *idempotency_key, *fingerprint;
    int64_t created_at, changed_at;
};

/* One entry of a secret's audit trail. */
struct secret_event {
    char id[ID_SIZE]; /* Sorts by time. */
    char tenant[ID_SIZE], secret[ID_SIZE], name[NAME_SIZE];
    char kind[8]; /* created, updated, deleted, used or refused */
    int64_t version, at;
    int64_t count; /* Of like events that came close together. */

    /* Of a use or a refusal. */
    char sandbox[ID_SIZE], host[256], reason[128];
    int64_t port;
};

static inline void secret_record_done(struct secret_record *record)
{
    free(TAKE(record->sealed));
    free(TAKE(record->source));
    json_decref(TAKE(record->scope.hosts));
    json_decref(TAKE(record->labels));
    free(TAKE(record->idempotency_key));
    free(TAKE(record->fingerprint));
}
