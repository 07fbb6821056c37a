/* Serves openapi.json, with only the operations of the tiers that each path stands for. */
#include "native-api/discovery.h"

#include "common/embed.h"
#include "native-api/request.h"

EMBED_FILE(openapi_text, OPENAPI_PATH);

enum tier {
    TIER_STABLE,
    TIER_INCUBATING,
    TIER_HIDDEN,
    TIER_COUNT
};

static const char *const tiers_up_to[TIER_COUNT] = {
    [TIER_STABLE] = "stable",
    [TIER_INCUBATING] = "stable incubating",
    [TIER_HIDDEN] = "stable incubating hidden",
};

int discovery_load(json_t **ret, struct error *err)
{
    return json_parse_object(openapi_text, (size_t)(openapi_text_end - openapi_text), ret, err);
}

/* Returns how many operations the path has left. */
static size_t keep_operations(json_t *path, const char *tiers)
{
    size_t kept = 0;
    const char *method;
    json_t *operation;
    void *next;
    json_object_foreach_safe(path, next, method, operation) {
        const char *tier = json_get_string(operation, "x-tier");
        if (tier && words_contain(tiers, tier))
            kept++;
        else if (tier)
            json_object_del(path, method);
    }
    return kept;
}

static void keep_paths(json_t *paths, const char *tiers)
{
    const char *pattern;
    json_t *path;
    void *next;
    json_object_foreach_safe(paths, next, pattern, path)
        if (keep_operations(path, tiers) == 0)
            json_object_del(paths, pattern);
}

static int describe(struct request *request, enum tier tier, struct error *err)
{
    static struct buf texts[TIER_COUNT]; /* Anyone may ask, and writing one takes the loop milliseconds. */
    if (texts[tier].size == 0) {
        cleanup_json json_t *document = NULL;
        int r = discovery_load(&document, err);
        if (r < 0)
            return r;
        keep_paths(json_object_get(document, "paths"), tiers_up_to[tier]);
        json_write(&texts[tier], document);
    }
    reply_bytes(request, "application/json", &texts[tier]);
    return 0;
}

static int describe_stable(struct request *request, struct error *err)
{
    return describe(request, TIER_STABLE, err);
}

static int describe_public(struct request *request, struct error *err)
{
    return describe(request, TIER_INCUBATING, err);
}

static int describe_all(struct request *request, struct error *err)
{
    return describe(request, TIER_HIDDEN, err);
}

const struct route discovery_routes[] = {
    {"GET", "/openapi-m1.json", describe_stable, ROUTE_PUBLIC},
    {"GET", "/openapi.json", describe_public, ROUTE_PUBLIC},
    {"GET", "/openapi-full.json", describe_all},
    {0},
};
