#include <inttypes.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/guest/control.h"
#include "engine/guest/envd.h"
#include "engine/internal.h"

#define CLEAR_TIMEOUT SECONDS(30)
#define NO_ID "00000000000000000000000000000000" /* As long as a real one, which can then be written over it. */

int slot_furnish(const struct engine *engine, struct guest *guest, int64_t deadline, struct error *err)
{
    cleanup_json json_t *claim =
        json_pack("{s:s, s:O, s:O, s:s, s:s}", "hostname", NO_ID, "variables", engine->provision.variables, "files",
                  engine->provision.files, "user", "root", "workdir", "");
    return control_claim((struct guest_ref){engine->runtime, guest}, claim, deadline, err);
}

/* The sync spares every guest writing the files to its own disk. */
static int furnish(const void *data, struct guest *guest, int64_t deadline, struct error *err)
{
    const struct engine *engine = data;
    int r = slot_furnish(engine, guest, deadline, err);
    return r < 0 ? r : control_sync((struct guest_ref){engine->runtime, guest}, deadline, err);
}

struct furnish_hook slot_furnish_hook(const struct engine *engine)
{
    return (struct furnish_hook){engine->provision.digest, furnish, engine};
}

struct slot slot_of(const struct engine *engine, const struct sandbox_record *record, int64_t deadline)
{
    struct slot slot = {
        .disk = pool_disk_path(&engine->pool, record->slot),
        .template_image = template_image(&engine->datadir, engine->options.cache_dir, record->makeup.template_digest),
        .envd = envd_path(&engine->datadir, record->makeup.envd_digest),
    };
    slot.spec = (struct guest_spec){
        .slot = record->slot,
        .template_image = slot.template_image,
        .disk = slot.disk,
        .envd = slot.envd,
        .resources = record->makeup.resources,
        .common = slot_furnish_hook(engine),
        .deadline = deadline,
    };
    return slot;
}

void slot_done(struct slot *slot)
{
    for (size_t i = 0; i < slot->spec.volume_count; i++)
        close(slot->spec.volumes[i].root);
    free(slot->disk);
    free(slot->template_image);
    free(slot->envd);
}

int slot_end(const struct engine *engine, const char *slot, struct error *err)
{
    egress_disconnect(engine->egress, slot);
    return engine->runtime->end(slot, clock_monotonic() + CLEAR_TIMEOUT, err);
}

int slot_clear(const struct engine *engine, const char *slot, struct error *err)
{
    cleanup_free char *disk = pool_disk_path(&engine->pool, slot);
    int r = slot_end(engine, slot, err);
    return r < 0 ? r : tree_remove(disk, err);
}

int host_spare_memory(const struct engine *engine, int64_t *ret_mib, struct error *err)
{
    int64_t available_kib = 0;
    int r = file_read_number(AT_FDCWD, "/proc/meminfo", "MemAvailable:", &available_kib);
    if (r < 0)
        return error_set(err, r, "read /proc/meminfo");
    *ret_mib = available_kib / 1024 - engine->options.memory_reserve_mib;
    return 0;
}

int64_t host_short_below_mib(const struct engine *engine)
{
    return (engine->memory_max >> 20) / 10;
}

int host_check_memory(int64_t spare_mib, int64_t mib, struct error *err)
{
    if (spare_mib < mib)
        return error_say(err, ENOMEM, "the host has %" PRId64 " MiB of memory to spare, and this needs %" PRId64,
                         MAX(spare_mib, 0), mib);
    return 0;
}

int host_has_memory(const struct engine *engine, int64_t mib, struct error *err)
{
    int64_t spare = 0;
    int r = host_spare_memory(engine, &spare, err);
    return r < 0 ? r : host_check_memory(spare, mib, err);
}
