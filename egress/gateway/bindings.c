#include "egress/gateway/bindings.h"

#include "common/clock.h"

#define BINDINGS_MAX 2048
#define NAMES_PER_ADDRESS 64 /* Each may have to be judged for one SYN. */
/* Programs keep an address for much longer than its TTL. */
#define LIFE_MIN SECONDS(3600)

static struct binding *items_of(const struct bindings *bindings, size_t *ret_count)
{
    *ret_count = bindings->items.size / sizeof(struct binding);
    return (void *)buf_data(&bindings->items);
}

static void remove_at(struct bindings *bindings, size_t index)
{
    size_t count;
    struct binding *items = items_of(bindings, &count);
    free(items[index].name);
    memmove(items + 1, items, index * sizeof(*items));
    buf_consume(&bindings->items, sizeof(*items));
}

static void append(struct bindings *bindings, struct binding binding)
{
    binding.name = xstrdup(binding.name);
    buf_append(&bindings->items, &binding, sizeof(binding));
}

void bindings_add(struct bindings *bindings, const char *name, uint32_t address, enum proof proof, int64_t ttl)
{
    size_t count, names = 0, same = SIZE_MAX, oldest = 0;
    const struct binding *items = items_of(bindings, &count);
    for (size_t i = count; i-- > 0;) {
        if (items[i].address != address)
            continue;
        names++;
        oldest = i;
        same = streq(items[i].name, name) ? i : same;
    }
    if (same != SIZE_MAX || names == NAMES_PER_ADDRESS || count == BINDINGS_MAX)
        remove_at(bindings, same != SIZE_MAX ? same : names == NAMES_PER_ADDRESS ? oldest : 0);
    append(bindings, (struct binding){(char *)name, address, proof, clock_monotonic() + MAX(ttl, LIFE_MIN)});
}

void bindings_copy(struct bindings *to, const struct bindings *from)
{
    size_t count;
    const struct binding *items = items_of(from, &count);
    for (size_t i = 0; i < count; i++)
        append(to, items[i]);
}

void bindings_done(struct bindings *bindings)
{
    while (bindings->items.size > 0)
        remove_at(bindings, 0);
    buf_done(&bindings->items);
}

const struct binding *bindings_next(const struct bindings *bindings, uint32_t address, const struct binding *previous)
{
    size_t count;
    const struct binding *items = items_of(bindings, &count);
    int64_t now = clock_monotonic();
    for (size_t i = previous ? (size_t)(previous - items) : count; i-- > 0;)
        if (items[i].address == address && items[i].expires_at > now)
            return &items[i];
    return NULL;
}

enum proof bindings_prove(const struct bindings *bindings, const char *name, uint32_t address)
{
    for (const struct binding *binding = NULL; name && (binding = bindings_next(bindings, address, binding));)
        if (streq(binding->name, name))
            return binding->proof;
    return PROOF_NONE;
}
