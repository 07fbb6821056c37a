/* What is stored of a sandbox. The JSON in it is never changed, so copies on other threads may share it. */
#pragma once

#include "common/json.h"
#include "engine/id.h"
#include "engine/runtime.h"
#include "engine/state.h"

#define TOKEN_SIZE 49
#define NAME_SIZE 129

struct sandbox_record {
    char id[ID_SIZE], tenant[ID_SIZE];
    char node[ID_SIZE];
    int64_t epoch; /* Rises when the sandbox changes nodes. The store refuses a write with an older one. */
    enum sandbox_state state;

    char runtime[16], slot[SLOT_SIZE];
    char template_id[NAME_SIZE], template_digest[DIGEST_SIZE];
    struct resources resources;
    json_t *metadata, *variables;
    bool internet_allowed;

    char access_token[TOKEN_SIZE];
    bool token_required;
    int64_t started_at, ends_at;
};

static inline struct sandbox_record record_copy(const struct sandbox_record *record)
{
    json_incref(record->metadata);
    json_incref(record->variables);
    return *record;
}

static inline void record_done(struct sandbox_record *record)
{
    json_decref(TAKE(record->metadata));
    json_decref(TAKE(record->variables));
}
