/* What is stored of tenants and their keys. */
#pragma once

#include "engine/id.h"

#define DEFAULT_TENANT "default"
#define INITIAL_KEY "initial" /* The default tenant's key in the data directory. */
#define LABEL_SIZE 64
#define NO_QUOTA (-1)

enum quota {
    QUOTA_SANDBOXES,
    QUOTA_CPUS,
    QUOTA_MEMORY_MIB,
    QUOTA_DISK_MIB,
    QUOTA_SNAPSHOTS,
    QUOTA_REQUESTS, /* In a second. */
    QUOTA_COUNT
};

struct tenant_record {
    char id[ID_SIZE], name[LABEL_SIZE];
    int64_t quotas[QUOTA_COUNT];
    int64_t created_at;
};

/* A key's are stored as a set of bits, so the order never changes. */
enum scope {
    SCOPE_READ,
    SCOPE_SANDBOXES,
    SCOPE_TEMPLATES,
    SCOPE_VOLUMES,
    SCOPE_SECRETS,
    SCOPE_MANAGE,
    SCOPE_METRICS, /* This and the next concern the whole server, and are only for the default tenant. */
    SCOPE_ADMIN,
    SCOPE_COUNT
};

#define SCOPE_BIT(scope) ((int64_t)1 << (scope))
#define SCOPES_USUAL \
    (SCOPE_BIT(SCOPE_SANDBOXES) | SCOPE_BIT(SCOPE_TEMPLATES) | SCOPE_BIT(SCOPE_VOLUMES) | SCOPE_BIT(SCOPE_SECRETS))

struct key_record {
    char id[ID_SIZE], tenant[ID_SIZE], name[LABEL_SIZE];
    char digest[DIGEST_SIZE];
    char hint[5]; /* Its last digits. */
    int64_t scopes;
    int64_t created_at, rotated_at, expires_at; /* The last two may be 0. */
    char old_digest[DIGEST_SIZE];               /* From before a rotation. */
    int64_t old_expires_at;
};

/* All of them, as they were at one moment. Both arrays are sorted by id. */
struct roster {
    struct tenant_record *tenants;
    struct key_record *keys;
    size_t tenant_count, key_count;
};
