/* Among the nodes that can take a guest, the one with the most room wins. One that has the template counts double, so
 * another fetches that only once the first is filling up. */
#include "engine/cluster/internal.h"
#include "engine/store/places.h"

static bool is_eligible(const struct node_record *node, const struct need *need)
{
    const struct node_record *like = need->like;
    if (!node_runs_sandboxes(node) || !node_is(node, NODE_READY) || streq(node->id, need->except))
        return false;
    return !like || (streq(node->runtime, like->runtime) && streq(node->architecture, like->architecture) &&
                     (!need->anchored || streq(node->cpu_class, like->cpu_class)));
}

static bool is_large_enough(const struct node_record *node, const struct resources *size)
{
    return node->cpus >= size->cpus && node->memory_mib >= size->memory_mib;
}

bool placement_fits(const struct node_record *node, const struct resources *size)
{
    return is_large_enough(node, size) && node->places > 0 &&
           node->spare_mib >= size->memory_mib / MAX(node->overcommit, 1);
}

/* Guests may yet take more than they have, so a share of what they were promised counts as taken. */
static int64_t room_of(const struct node_record *node, const struct need *need)
{
    int64_t room = node->spare_mib - node->promised_mib / MAX(node->overcommit, 1);
    bool holds = !isempty(need->release) && strstr(node->templates, need->release + ID_SIZE - TEMPLATE_MARK_SIZE);
    return holds && room > 0 ? 2 * room : room;
}

/* What the roll says of room is a beat old, so one that only seems full is worth asking before one that has said so. */
static int rank_of(const struct node_record *node, const struct need *need)
{
    if (!is_large_enough(node, &need->size))
        return 0;
    if (!isempty(need->full) && strstr(need->full, node_mark(node)))
        return 1;
    return 2 + placement_fits(node, &need->size);
}

struct node_record *placement_choose(const struct roll *roll, const struct need *need)
{
    struct node_record *best = NULL;
    int best_rank = 0;
    for (struct node_record *node = roll->nodes; node < roll->nodes + roll->count; node++) {
        if (!is_eligible(node, need))
            continue;
        int rank = rank_of(node, need);
        if (!best || rank > best_rank || (rank == best_rank && room_of(node, need) > room_of(best, need))) {
            best = node;
            best_rank = rank;
        }
    }
    return best;
}

/* The same CPUs are better even without memory, since its earlier checkpoints may have that. */
struct node_record *placement_find_heir(const struct roll *roll, const struct node_record *gone,
                                        const struct subject *orphan)
{
    struct need need = {.size = orphan->size, .like = orphan->has_sandboxes ? gone : NULL, .anchored = true};
    struct node_record *alike = placement_choose(roll, &need);
    need.anchored = orphan->has_memory;
    return alike ?: placement_choose(roll, &need);
}

void placement_charge(struct node_record *node, const struct resources *size)
{
    node->promised_mib += size->memory_mib;
    node->places--;
}
