#include "e2b-compat/render.h"

#include "envd/protocol.h"

static json_t *merge(json_t *object, json_t *more)
{
    json_object_update_new(object, more);
    return object;
}

static json_t *render_identity(const struct sandbox_record *sandbox)
{
    return json_pack("{s:s, s:s, s:s, s:s%, s:s, s:s, s:I, s:I}", "sandboxID", sandbox->id, "templateID",
                     sandbox->template_id, "alias", sandbox->template_id, "clientID", sandbox->node + ID_SIZE - 9,
                     (size_t)8, "envdVersion", ENVD_E2B_VERSION, "runtime", sandbox->runtime, "cpuCount",
                     (json_int_t)sandbox->resources.cpus, "memoryMB", (json_int_t)sandbox->resources.memory_mib);
}

json_t *render_connection(const struct e2b *e2b, const struct sandbox_record *sandbox)
{
    return merge(render_identity(sandbox),
                 json_pack("{s:s, s:s}", "envdAccessToken", sandbox->access_token, "domain", e2b->domain));
}

json_t *render_listed(const struct sandbox_record *sandbox)
{
    return merge(render_identity(sandbox),
                 json_pack("{s:o, s:o, s:I, s:s, s:O, s:[], s:n, s:n}", "startedAt", json_time(sandbox->started_at),
                           "endAt", json_time(sandbox->ends_at), "diskSizeMB", (json_int_t)sandbox->resources.disk_mib,
                           "state", state_name(sandbox->state), "metadata", sandbox->metadata, "volumeMounts",
                           "pausedRetentionSeconds", "expiresAt"));
}

json_t *render_detail(const struct e2b *e2b, const struct sandbox_record *sandbox)
{
    return merge(merge(render_listed(sandbox), render_connection(e2b, sandbox)),
                 json_pack("{s:b, s:{s:s, s:b}}", "allowInternetAccess", sandbox->internet_allowed, "lifecycle",
                           "onTimeout", "kill", "autoResume", false));
}
