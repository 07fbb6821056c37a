/* What is stored of an order. Its verbs, arguments and results are stored too: add to them, and change nothing.
 *
 *     verb        arguments
 *     create      "template" or "snapshot", "asked" (engine/record.h), "metadata", "variables", "policy"
 *                 (egress/policy.h), "idle" (engine/activity.h)
 *     update      as engine_update() takes them
 *     rollback    "snapshot", "restart"
 *     fork        "count"; the engine adds "children", their ids
 *     checkpoint  "memory", "label"
 *     pause, suspend, wake, resume, restore, start, stop, kill, delete, enable_snapshots, disable_snapshots
 *
 * A result has the sandbox's "state" at the end, also after a failure. It may have "unchanged" if there was nothing to
 * do, "snapshot" for one that was made, "children" as an array of {"id", "failure"}, and after an update "idle",
 * "idle_deadline" and "exposures". */
#pragma once

#include "engine/record.h"

#define VERB_SIZE 24

struct order_record {
    char id[ID_SIZE], tenant[ID_SIZE], node[ID_SIZE], sandbox[ID_SIZE];
    char verb[VERB_SIZE];
    json_t *arguments; /* Emptied at the end, since they may hold secrets. */

    int64_t created_at, started_at, finished_at; /* The last two are 0 until then. */
    int64_t restarts;                            /* How often a new server has taken it up again. */
    /* The kind of the latest of its operations that succeeded, stored with that success; or empty. Only as loaded. */
    char last_part[VERB_SIZE];
    json_t *result;
    /* The errno of its failure, as in struct outcome. For a create, ENOMEDIUM: there is no such template or snapshot;
     * EMEDIUMTYPE: the template has no such release. */
    int64_t code;
    char failure[sizeof(((struct error *)0)->message)];
};

static inline void order_record_done(struct order_record *record)
{
    json_decref(TAKE(record->arguments));
    json_decref(TAKE(record->result));
}
