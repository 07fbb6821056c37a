#include "engine/record.h"

bool snapshot_record_retag(struct snapshot_record *record, json_t *tags, bool gains)
{
    json_t *next = record->tags && record->kind == SNAPSHOT_TEMPLATE ? json_copy(record->tags) : json_object(), *value;
    bool changed = gains;
    const char *tag;
    json_object_foreach(tags, tag, value)
        changed |= (gains ? json_object_set(next, tag, value) : json_object_del(next, tag)) == 0;
    if (!changed) {
        json_decref(next);
        return false;
    }
    json_decref(record->tags);
    record->tags = next;
    record->kind = json_object_size(next) > 0 ? SNAPSHOT_TEMPLATE : SNAPSHOT_PASSING;
    return true;
}

const char *record_restart_point(const struct sandbox_record *record)
{
    return isempty(record->snapshot) ? json_get_string(record->asked, "origin") ?: "" : record->snapshot;
}

/* A template's memory may not fit the size or the volumes that the sandbox was made with. */
void record_fall_back(struct sandbox_record *record, const struct fallback *fallback, int64_t now)
{
    bool own = fallback->stored && !isempty(record->snapshot);
    bool any = fallback->stored || streq(record_restart_point(record), ORIGIN_IMAGE);
    if (record->state == STATE_RUNNING) {
        record->rested_at = now;
        record->time_left = MAX(record->ends_at - now, 1);
    }
    if (any)
        record->ends_at = MIN(record->ends_at, now);
    else
        record->time_left = 0;
    record->state = own && fallback->has_memory ? STATE_SUSPENDED : any ? STATE_STOPPED : STATE_FAILED;
    record->slot[0] = '\0';
    record->memory_lost = true;
    record->recovered_at = record->changed_at = now;
    record->recovered_from = own ? fallback->taken_at : any ? id_time(record->id) : 0;
}
