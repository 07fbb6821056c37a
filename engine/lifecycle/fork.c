/* A fork is one checkpoint of the parent, and then a create from it for each child. The children share no fate with
 * the parent or with each other. */
#include "engine/internal.h"

struct child {
    struct fork *fork;
    struct sandbox_record record;
    struct error error;
};

struct fork {
    struct fork_completion completion;
    int64_t lifetime;
    json_t *ids;
    size_t count, pending;
    struct child children[];
};

static void on_child(void *data, const struct outcome *outcome)
{
    struct child *child = data;
    struct fork *fork = child->fork;
    child->record = record_copy(outcome->sandbox);
    if (outcome->error)
        child->error = *outcome->error;
    if (--fork->pending > 0)
        return;

    /* Copies, since an early child may have ended while the later ones were starting. */
    cleanup_free struct outcome *outcomes = xzalloc(fork->count * sizeof(*outcomes));
    for (size_t i = 0; i < fork->count; i++) {
        child = &fork->children[i];
        outcomes[i] =
            (struct outcome){.error = child->error.code != 0 ? &child->error : NULL, .sandbox = &child->record};
    }
    fork->completion.run(fork->completion.data, NULL, outcomes, fork->count);
    for (size_t i = 0; i < fork->count; i++)
        record_done(&fork->children[i].record);
    free(fork);
}

static void on_checkpoint(void *data, const struct outcome *outcome)
{
    struct fork *fork = data;
    cleanup_json json_t *ids = TAKE(fork->ids);
    if (outcome->error) {
        fork->completion.run(fork->completion.data, outcome->error, NULL, 0);
        free(fork);
        return;
    }
    struct snapshot *snapshot = (struct snapshot *)outcome->snapshot;
    for (size_t i = 0; i < fork->count; i++) {
        fork->children[i].fork = fork;
        lifecycle_create_child(outcome->sandbox, snapshot, json_string_value(json_array_get(ids, i)), fork->lifetime,
                               (struct completion){on_child, &fork->children[i]});
    }
}

void lifecycle_fork(struct sandbox *sandbox, size_t count, json_t *ids, int64_t lifetime,
                    struct fork_completion completion)
{
    struct fork *fork = xzalloc(sizeof(*fork) + count * sizeof(struct child));
    *fork = (struct fork){completion, lifetime, json_incref(ids), count, count};
    lifecycle_checkpoint(sandbox, SNAPSHOT_PASSING, true, (struct completion){on_checkpoint, fork});
}

void engine_fork(const struct sandbox_record *sandbox, size_t count, int64_t lifetime,
                 struct fork_completion completion)
{
    lifecycle_fork(sandbox_of(sandbox), count, NULL, lifetime, completion);
}
