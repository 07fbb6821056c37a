/* The operations on a sandbox that exists: moving its end, and deleting it. */
#include "common/clock.h"
#include "engine/operation.h"

static int64_t new_end(const struct operation *operation, const struct sandbox_record *record)
{
    return MIN(clock_wall() + operation->lifetime, record->started_at + engine_max_lifetime(operation->engine));
}

static bool begin_set_lifetime(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    return !operation->only_extend || new_end(operation, record) > record->ends_at;
}

static int move_end(struct operation *operation, struct error *err)
{
    operation->record.ends_at = new_end(operation, &operation->record);
    return 0;
}

static void conclude_set_lifetime(struct operation *operation)
{
    sandbox_arm_expiry(operation->sandbox);
}

static const struct operation_type set_lifetime_type = {
    .name = "update",
    .event = EVENT_UPDATE,
    .steps = (const struct step[]){{"move the end", move_end, NULL}, {0}},
    .begin = begin_set_lifetime,
    .conclude = conclude_set_lifetime,
};

void engine_set_lifetime(const struct sandbox_record *sandbox, int64_t lifetime, bool only_extend,
                         struct completion completion)
{
    struct operation *operation = operation_submit(sandbox_of(sandbox), &set_lifetime_type, completion);
    operation->lifetime = lifetime;
    operation->only_extend = only_extend;
}

static bool begin_delete(struct operation *operation)
{
    static const char *const messages[] = {
        [END_KILLED] = "Sandbox killed",
        [END_EXPIRED] = "Sandbox reached its timeout",
        [END_DIED] = "Sandbox died: its first process is gone",
        [END_ABANDONED] = "Sandbox removed: its create was abandoned",
    };
    struct sandbox *sandbox = operation->sandbox;
    /* The end may have moved while this waited its turn, or the wall clock may have. */
    if (operation->reason == END_EXPIRED && clock_wall() < sandbox->record.ends_at) {
        sandbox_arm_expiry(sandbox);
        return false;
    }
    bool died = operation->reason == END_DIED;
    journal_log(&sandbox->journal, died ? LEVEL_ERROR : LEVEL_INFO, messages[operation->reason], NULL);
    log_write(died ? LEVEL_WARN : LEVEL_DEBUG, "sandbox %s: %s", sandbox->record.id, messages[operation->reason]);
    operation->guest = sandbox_detach(sandbox);
    operation->release_key = operation->reason == END_ABANDONED;
    return true;
}

static int remove_guest(struct operation *operation, struct error *err)
{
    operation_clear_slot(operation);
    return 0;
}

static const struct operation_type delete_type = {
    .name = "delete",
    .event = EVENT_DELETE,
    .steps = (const struct step[]){{"remove the guest", remove_guest, NULL}, {0}},
    .removal = true,
    .begin = begin_delete,
};

void lifecycle_delete(struct sandbox *sandbox, enum end_reason reason, struct completion completion)
{
    operation_submit(sandbox, &delete_type, completion)->reason = reason;
}

void engine_delete(const struct sandbox_record *sandbox, struct completion completion)
{
    lifecycle_delete(sandbox_of(sandbox), END_KILLED, completion);
}

void engine_abandon(const struct sandbox_record *sandbox)
{
    lifecycle_delete(sandbox_of(sandbox), END_ABANDONED, (struct completion){0});
}
