#include "engine/lifecycle/mould.h"

#include <inttypes.h>

#include "engine/volume/internal.h"

#define MEMORY_MIN_MIB 64
#define VM_MEMORY_MIN_MIB 128
#define DISK_MIN_MIB 64 /* A smaller filesystem has no room beside its journal. */

int host_gives(const struct engine *engine, const struct resources *size, struct error *err)
{
    if (size->cpus > engine->host_cpus)
        return error_say(err, ERANGE, "cannot give %" PRId64 " CPUs: this host has %" PRId64, size->cpus,
                         engine->host_cpus);
    int least = engine->runtime->own_kernel ? VM_MEMORY_MIN_MIB : MEMORY_MIN_MIB;
    int64_t most = engine->memory_max >> 20;
    if (size->memory_mib < least || size->memory_mib > most)
        return error_say(err, ERANGE, "cannot give %" PRId64 " MiB of memory: this host gives %d to %" PRId64,
                         size->memory_mib, least, most);
    return 0;
}

struct resources size_as_asked(const struct sandbox_record *record, struct resources size)
{
    size.cpus = json_integer_value(json_object_get(record->asked, "cpus")) ?: size.cpus;
    size.memory_mib = json_integer_value(json_object_get(record->asked, "memory_mib")) ?: size.memory_mib;
    return size;
}

/* A VM's memory fits only the size that it was saved at, and processes need no less than they had. */
struct resources size_for_memory(const struct engine *engine, const struct snapshot *source, struct resources size)
{
    const struct resources *saved = &source->stored.record.makeup.resources;
    size.memory_mib = MAX(size.memory_mib, saved->memory_mib);
    return engine->runtime->own_kernel ? *saved : size;
}

static int choose_size(const struct engine *engine, const struct resources *asked, bool fixed, struct resources *size,
                       struct error *err)
{
    int64_t most = engine->memory_max >> 20;
    if (fixed && asked->memory_mib > 0 && asked->memory_mib < size->memory_mib)
        return error_say(err, EINVAL, "this snapshot's processes need its %" PRId64 " MiB of memory", size->memory_mib);
    if (fixed && engine->runtime->own_kernel) {
        bool same = (asked->cpus == 0 || asked->cpus == size->cpus) &&
                    (asked->memory_mib == 0 || asked->memory_mib == size->memory_mib);
        return same ? 0
                    : error_say(err, EINVAL,
                                "this snapshot holds a VM with %" PRId64 " CPUs and %" PRId64
                                " MiB, which cannot change",
                                size->cpus, size->memory_mib);
    }
    size->cpus = asked->cpus ?: MIN(size->cpus, engine->host_cpus);
    size->memory_mib = asked->memory_mib ?: MIN(size->memory_mib, most);
    return host_gives(engine, size, err);
}

/* A built template's memory holds only what its start command does again, so it is no reason to refuse anything. */
static bool must_boot(const struct engine *engine, const struct resources *asked,
                      const struct snapshot_record *snapshot)
{
    struct resources size = snapshot->makeup.resources;
    return engine_release_is_built(snapshot) &&
           (engine->no_memory.code != 0 || choose_size(engine, asked, true, &size, NULL) < 0);
}

static int choose_disk(const struct resources *asked, bool fixed, struct resources *size, struct error *err)
{
    if (fixed && asked->disk_mib > 0 && asked->disk_mib != size->disk_mib)
        return error_say(err, EINVAL, "this snapshot's disk has %" PRId64 " MiB, which cannot change", size->disk_mib);
    size->disk_mib = asked->disk_mib ? MAX(asked->disk_mib, fixed ? 0 : DISK_MIN_MIB) : size->disk_mib;
    return 0;
}

int mould_choose(const struct engine *engine, struct snapshot *source, const struct resources *asked,
                 const json_t *volumes, struct mould *ret, struct error *err)
{
    const struct snapshot_record *snapshot = source ? &source->stored.record : NULL;
    struct mould mould = {.source = source, .makeup = snapshot ? snapshot->makeup : engine_base(engine)};
    bool has_memory = snapshot && snapshot->has_memory && !must_boot(engine, asked, snapshot);
    mould.with_memory = has_memory && mounts_include(volumes, snapshot->volumes);
    mould.memory_lost = has_memory && !mould.with_memory;
    int r = choose_size(engine, asked, mould.with_memory, &mould.makeup.resources, err);
    if (r >= 0)
        r = choose_disk(asked, snapshot, &mould.makeup.resources, err);
    if (r < 0)
        return r;
    if (source && mould.with_memory)
        mould.makeup.resources = size_for_memory(engine, source, mould.makeup.resources);
    *ret = mould;
    return 0;
}

bool mould_equal(const struct mould *a, const struct mould *b)
{
    return a->source == b->source && a->with_memory == b->with_memory &&
           streq(a->makeup.template_digest, b->makeup.template_digest) &&
           memcmp(&a->makeup.resources, &b->makeup.resources, sizeof(struct resources)) == 0;
}
