/* Keeps the fuzz targets alive between their runs: each must accept its own seeds, and bear every beginning of one. */
#include "../fuzz/fuzz.h"
#include "support.h"

static bool run_on_copy(const struct fuzz_target *target, const char *data, size_t size)
{
    cleanup_free char *copy = memcpy(xzalloc(size), data, size); /* Of just that size, so that reading past it shows. */
    return target->run((struct input){copy, size});
}

static void try_seeds(const struct fuzz_target *target)
{
    for (size_t i = 0; i < target->seed_count; i++) {
        const struct input *seed = &target->seeds[i];
        if (!run_on_copy(target, seed->data, seed->size))
            fail_at(__FILE__, __LINE__, "%s refuses its seed %zu", target->name, i);
        for (size_t size = 0; size < seed->size; size++)
            run_on_copy(target, seed->data, size);
    }
}

TEST(fuzz, the_parsers_accept_their_seeds)
{
    require(fuzz_targets);
    for (const struct fuzz_target *target = fuzz_targets; target; target = target->next)
        if (!streq(target->name, "layer"))
            try_seeds(target);
}

TEST(fuzz, the_unpacker_of_layers_accepts_its_seeds)
{
    skip_if_emulated("qemu-user lacks openat2()");
    const struct fuzz_target *target = fuzz_targets;
    while (target && !streq(target->name, "layer"))
        target = target->next;
    require(target);
    try_seeds(target);
}
