/* Listing and deleting a sandbox's snapshots. */
#include "native-api/page.h"
#include "native-api/sandboxes.h"
#include "native-api/values.h"

static json_t *render_snapshot(const void *item, const struct request *request)
{
    static const char *const tiers[] = {
        [SNAPSHOT_AUTOMATIC] = "automatic",
        [SNAPSHOT_CHECKPOINT] = "checkpoint",
        [SNAPSHOT_RESTING] = "resting",
        [SNAPSHOT_TEMPLATE] = "template",
    };
    const struct snapshot_record *snapshot = item;
    const char *label = isempty(snapshot->label) ? snapshot->name : snapshot->label;
    json_t *object = json_pack(
        "{s:o, s:o, s:o, s:s, s:s, s:s?, s:s, s:b, s:n, s:o, s:n, s:o}", "id", json_id("snap_", snapshot->id), "name",
        json_id("snap_", snapshot->id), "sandbox_id", json_id("sbx_", snapshot->sandbox), "snapshot_type",
        snapshot->has_memory ? "full" : "disk", "state", "ready", "label", isempty(label) ? NULL : label,
        "retention_tier", tiers[snapshot->kind], "in_object_storage", engine_snapshot_is_stored(snapshot), "size_bytes",
        "resources", render_resources(&snapshot->makeup.resources), "failure_reason", "created_at",
        json_time(snapshot->created_at));
    return add_template(object, request_sandbox(request));
}

static int handle_list(struct request *request, struct error *err)
{
    struct page page;
    if (page_open(&page, request, "snapshots", true, err) < 0)
        return -EINVAL;
    for (const struct snapshot_record *snapshot = NULL; (snapshot = engine_next_snapshot(request->engine, snapshot));) {
        char key[PAGE_KEY_SIZE];
        if (snapshot->kind == SNAPSHOT_PASSING || snapshot->kind == SNAPSHOT_LAYER ||
            !streq(snapshot->sandbox, request->sandbox))
            continue;
        snprintf(key, sizeof(key), "%012llx%s", (long long)snapshot->created_at, snapshot->id);
        page_offer(&page, key, snapshot);
    }
    page_reply(&page, render_snapshot);
    return 0;
}

static int find(const struct request *request, const struct snapshot_record **ret, struct error *err)
{
    char id[ID_SIZE];
    if (public_id_parse("snap_", request->parameter, id, err) < 0)
        return -EINVAL;
    *ret = engine_find_snapshot(request->engine, request->tenant, id);
    if (!*ret || !streq((*ret)->sandbox, request->sandbox))
        return error_say(err, ENOENT, "the sandbox has no snapshot %s", request->parameter);
    return 0;
}

static int handle_get(struct request *request, struct error *err)
{
    const struct snapshot_record *snapshot;
    int r = find(request, &snapshot, err);
    if (r >= 0)
        reply_json(request, 200, render_snapshot(snapshot, request));
    return r;
}

static int handle_delete(struct request *request, struct error *err)
{
    const struct snapshot_record *snapshot;
    int r = find(request, &snapshot, err);
    return r < 0 ? r : engine_delete_snapshot(request->engine, snapshot, then_no_content(request), err);
}

const struct route snapshot_routes[] = {
    {"GET", "/v1/sandboxes/{id}/snapshots", handle_list},
    {"GET", "/v1/sandboxes/{id}/snapshots/{snapshot_id}", handle_get},
    {"DELETE", "/v1/sandboxes/{id}/snapshots/{snapshot_id}", handle_delete},
    {0},
};
