#include "common/clock.h"
#include "common/file.h"
#include "engine/internal.h"

#define CLEAR_TIMEOUT SECONDS(30)

struct slot slot_of(const struct engine *engine, const struct sandbox_record *record)
{
    char *disk = pool_disk_path(&engine->pool, record->slot);
    return (struct slot){{record->slot, engine->base.image, disk, record->resources}, disk};
}

void slot_done(struct slot *slot)
{
    free(slot->disk);
}

int slot_clear(const struct engine *engine, const char *slot, struct error *err)
{
    cleanup_free char *disk = pool_disk_path(&engine->pool, slot);
    int r = engine->runtime->end(slot, clock_monotonic() + CLEAR_TIMEOUT, err);
    return r < 0 ? r : tree_remove(disk, err);
}
