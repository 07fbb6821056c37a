/* What is stored of a cluster's node. It writes all of this again with each beat. */
#pragma once

#include "common/base.h"
#include "engine/id.h"

#define NODE_STARTING "starting"
#define NODE_READY "ready"
#define NODE_HINDERED "hindered" /* It keeps its sandboxes, and takes no more. */
#define NODE_DRAINING "draining"
#define NODE_LEFT "left" /* In good order. */
#define NODE_LOST "lost"
#define NODE_SILENT "silent" /* Never stored: it has missed beats, or could not be reached. */

#define NODE_NAME_SIZE 254
#define TEMPLATE_MARK_SIZE 9 /* The end of a release's id, and a space. */

struct node_record {
    char id[ID_SIZE], name[NODE_NAME_SIZE];
    char address[64]; /* With a port. */
    char runtime[16]; /* Empty if it serves only the API. */
    char architecture[16], cpu_class[64];
    char state[12];
    int64_t term; /* Rises each time that it joins. */
    int64_t beat, lease, joined_at;

    int64_t cpus, memory_mib;        /* The most that one sandbox can have. */
    int64_t spare_mib, promised_mib; /* What is free, and the sum of its guests' limits. */
    int64_t overcommit, places;      /* How many more sandboxes it may run. */
    int64_t sandboxes;
    char templates[64 * TEMPLATE_MARK_SIZE + 1]; /* The newest releases that its pool has. */
};

static inline bool node_is(const struct node_record *node, const char *state)
{
    return streq(node->state, state);
}

/* Its lease has ended for good, and what it had is for others to take. */
static inline bool node_is_gone(const struct node_record *node)
{
    return node_is(node, NODE_LOST) || node_is(node, NODE_LEFT);
}

static inline bool node_runs_sandboxes(const struct node_record *node)
{
    return !isempty(node->runtime);
}
