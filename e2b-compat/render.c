#include "e2b-compat/render.h"

#include "e2b-compat/network.h"
#include "e2b-compat/volumes.h"
#include "envd/protocol.h"

static json_t *merge(json_t *object, json_t *more)
{
    json_object_update_new(object, more);
    return object;
}

static json_t *render_identity(const struct sandbox_record *sandbox)
{
    const struct makeup *makeup = &sandbox->makeup;
    return json_pack("{s:s, s:s, s:s*, s:s, s:s, s:s, s:I, s:I, s:o*}", "sandboxID", sandbox->id, "templateID",
                     sandbox->template_id, "alias", isempty(sandbox->template_name) ? NULL : sandbox->template_name,
                     "clientID", sandbox->node + ID_SIZE - 9, "envdVersion", ENVD_E2B_VERSION, "runtime",
                     makeup->runtime, "cpuCount", (json_int_t)makeup->resources.cpus, "memoryMB",
                     (json_int_t)makeup->resources.memory_mib, "memoryLost", sandbox->memory_lost ? json_true() : NULL);
}

json_t *render_connection(const struct e2b *e2b, const struct sandbox_record *sandbox)
{
    return merge(render_identity(sandbox),
                 json_pack("{s:s, s:s*, s:s}", "envdAccessToken", sandbox->access_token, "trafficAccessToken",
                           isempty(sandbox->ingress.traffic_token) ? NULL : sandbox->ingress.traffic_token, "domain",
                           e2b->domain));
}

/* The native API also takes numbers and booleans. */
json_t *render_metadata(json_t *metadata)
{
    json_t *texts = json_copy(metadata), *value;
    const char *key;
    json_object_foreach(metadata, key, value) {
        cleanup_free char *text = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        if (text)
            json_object_set_new(texts, key, json_string(text));
    }
    return texts;
}

static json_t *render_recovery(const struct sandbox_record *sandbox)
{
    return sandbox->recovered_at == 0
               ? json_object()
               : json_pack("{s:o, s:o?}", "recoveredAt", json_time(sandbox->recovered_at), "recoveredFrom",
                           sandbox->recovered_from != 0 ? json_time(sandbox->recovered_from) : NULL);
}

json_t *render_listed(const struct sandbox_record *sandbox)
{
    bool paused = sandbox->state != STATE_RUNNING;
    int64_t retention = sandbox->lifecycle.retention;
    return merge(merge(render_identity(sandbox), render_recovery(sandbox)),
                 json_pack("{s:o, s:o, s:I, s:s, s:o, s:o, s:o?, s:o?}", "startedAt", json_time(sandbox->started_at),
                           "endAt", json_time(sandbox->ends_at), "diskSizeMB",
                           (json_int_t)sandbox->makeup.resources.disk_mib, "state", paused ? "paused" : "running",
                           "metadata", render_metadata(sandbox->metadata), "volumeMounts",
                           volume_mounts_render(sandbox), "pausedRetentionSeconds",
                           retention > 0 ? json_integer(retention / 1000) : NULL, "expiresAt",
                           retention > 0 && paused && sandbox->rested_at >= sandbox->started_at
                               ? json_time(sandbox->rested_at + retention)
                               : NULL));
}

json_t *render_detail(const struct e2b *e2b, const struct sandbox_record *sandbox)
{
    const char *pause_mode = engine_has_memory(sandbox) ? "full" : "filesystem";
    return merge(merge(render_listed(sandbox), render_connection(e2b, sandbox)),
                 json_pack("{s:b, s:o, s:{s:s, s:b}, s:s*}", "allowInternetAccess", network_has_internet(sandbox),
                           "network", network_render(sandbox), "lifecycle", "onTimeout",
                           sandbox->lifecycle.auto_pause ? "pause" : "kill", "autoResume",
                           sandbox->lifecycle.auto_resume, "pauseMode",
                           sandbox->state == STATE_RUNNING ? NULL : pause_mode));
}
