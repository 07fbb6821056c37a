/* What is stored of a build. */
#pragma once

#include "engine/record.h"

#define STEP_NAME_SIZE 16

struct build_record {
    char id[ID_SIZE], tenant[ID_SIZE], node[ID_SIZE];
    char template_id[NAME_SIZE], name[NAME_SIZE];
    json_t *tags; /* An array of those that it will take. */
    struct resources size;
    int64_t created_at, started_at, finished_at; /* The last two are 0 until then. */
    char snapshot[ID_SIZE];                      /* Its release, once it is ready. */
    char step[STEP_NAME_SIZE];                   /* Where it failed: "base", a number from 1, or "finalize". */
    char *failure;                               /* NULL unless it did. */
    char *log;                                   /* Lines of "TIME LEVEL STEP MESSAGE", once it has finished. */
};

static inline void build_record_done(struct build_record *record)
{
    json_decref(TAKE(record->tags));
    free(TAKE(record->failure));
    free(TAKE(record->log));
}
