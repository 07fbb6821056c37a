/* What a guest is made from, and at what size: all that has to be settled before it is prepared. */
#pragma once

#include "engine/internal.h"

struct mould {
    struct snapshot *source; /* NULL for the built-in template. */
    bool with_memory;
    bool memory_lost; /* The source has memory that cannot go on without its volumes. */
    struct makeup makeup;
};

/* For a create. In `asked`, 0 stands for the template's own. Fails with -EINVAL or -ERANGE. */
int mould_choose(const struct engine *engine, struct snapshot *source, const struct resources *asked,
                 const json_t *volumes, struct mould *ret, struct error *err);
bool mould_equal(const struct mould *a, const struct mould *b);

/* Fails with -ERANGE unless this host can give that many CPUs and that much memory. */
int host_gives(const struct engine *engine, const struct resources *size, struct error *err);
/* `size`, with the CPUs and the memory that the record asks for. */
struct resources size_as_asked(const struct sandbox_record *record, struct resources size);
/* The nearest to `size` at which that snapshot's memory can be restored. */
struct resources size_for_memory(const struct engine *engine, const struct snapshot *source, struct resources size);
