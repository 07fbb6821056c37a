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
