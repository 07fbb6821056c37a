/* One entry of the audit log. It holds names and ids, never what a request carried: no command, content or value. */
#pragma once

#include "engine/tenant/record.h"

#define REQUEST_ID_SIZE 129
#define CLIENT_ADDRESS_SIZE 46

/* Each is bounded by itself, so that no busy agent, hostile guest or weak key can push changes out of the log. */
#define AUDIT_CHANGE "change" /* Through the control plane. */
#define AUDIT_USE "use"       /* Commands and writes, in a sandbox or a volume. */
#define AUDIT_SECRET "secret" /* One was used, or refused. */
#define AUDIT_SYSTEM "system" /* What happened to a sandbox unasked. */
#define AUDIT_DENIED "denied" /* A change or a use that was not the key's to make. */
#define AUDIT_KINDS AUDIT_CHANGE " " AUDIT_USE " " AUDIT_SECRET " " AUDIT_SYSTEM " " AUDIT_DENIED

struct audit_record {
    char id[ID_SIZE]; /* Sorts by time. */
    int64_t at;
    char kind[8];
    char tenant[ID_SIZE], tenant_name[LABEL_SIZE]; /* Whose thing it was. */
    char actor[2 * LABEL_SIZE];                    /* "tenant/key", or a word for one that has no key. */
    char actor_key[ID_SIZE], actor_tenant[ID_SIZE];
    char action[128];
    char target_type[16], target[136];
    char detail[512];

    /* Of a request. */
    char method[8], path[256];
    int64_t status, duration;
    char address[CLIENT_ADDRESS_SIZE], request_id[REQUEST_ID_SIZE];
};

/* An empty member asks for any. */
struct audit_query {
    char tenant[ID_SIZE], kind[8], target[136];
    char after[ID_SIZE], before[ID_SIZE];
    bool oldest_first;
    int64_t limit;
};
