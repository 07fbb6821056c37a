/* The admin routes that act on the server as a whole. */
#include "engine/backup/staging.h"
#include "engine/cluster/cluster.h"
#include "engine/drain.h"
#include "engine/status.h"
#include "native-api/clearance.h"
#include "native-api/values.h"

#define ADMIN "/admin/api/v1"
#define POOL_MAX_MIB INT32_MAX

static json_t *render_troubles(json_t *by_sandbox)
{
    json_t *list = json_array(), *message;
    const char *id;
    json_object_foreach(by_sandbox, id, message)
        json_array_append_new(list, json_pack("{s:o, s:O}", "sandbox_id", json_id("sbx_", id), "message", message));
    return list;
}

static json_t *render_drain(const struct engine *engine)
{
    const struct drain *drain = drain_state(engine);
    return json_pack("{s:b, s:I, s:o}", "draining", drain->on, "pending", (json_int_t)drain->pending, "failures",
                     render_troubles(drain->failures));
}

static json_t *json_mib(int64_t bytes)
{
    return json_integer(bytes >> 20);
}

static json_t *render_pool(const struct engine_status *status)
{
    const struct pool_space *pool = &status->pool;
    return json_pack("{s:b, s:o, s:o, s:o, s:o, s:b}", "image", pool->is_image, "size_mib", json_mib(pool->size),
                     "free_mib", json_mib(pool->free), "max_mib", pool->most > 0 ? json_mib(pool->most) : json_null(),
                     "host_free_mib", json_mib(pool->host_free), "full", status->pool_full);
}

static int handle_status(struct request *request, struct error *err)
{
    struct engine_status status = engine_status(request->engine);
    json_t *sandboxes = json_object();
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++)
        if (status.sandboxes[state] > 0)
            json_object_set_new(sandboxes, state_name(state), json_integer(status.sandboxes[state]));
    json_t *node = engine_in_cluster(request->engine) ? json_text(cluster_self(request->engine)->name) : NULL;
    reply_json(request, 200,
               json_pack("{s:o*, s:s, s:s, s:b, s:o, s:o, s:I, s:{s:I, s:I}, s:o, s:I}", "node", node, "version",
                         request->native->server.version, "runtime", status.runtime, "saves_memory", !status.no_memory,
                         "drain", render_drain(request->engine), "sandboxes", sandboxes, "warm_guests",
                         (json_int_t)status.warm_guests, "memory", "total_mib", (json_int_t)status.memory_mib,
                         "free_mib", (json_int_t)status.spare_memory_mib, "pool", render_pool(&status), "quarantined",
                         (json_int_t)status.quarantined));
    return 0;
}

static json_t *render_node(const struct node_record *node)
{
    bool works = node_runs_sandboxes(node);
    return json_pack("{s:s, s:o, s:s, s:s, s:s, s:s?, s:o, s:o, s:I, s:I, s:{s:I, s:I}}", "id", node->id, "name",
                     json_text(node->name), "role", works ? "node" : "api", "state", node->state, "address",
                     node->address, "runtime", works ? node->runtime : NULL, "cpu_class", json_text(node->cpu_class),
                     "joined_at", json_time(node->joined_at), "sandboxes",
                     (json_int_t)(node_is_gone(node) ? 0 : node->sandboxes), "cpus", (json_int_t)node->cpus, "memory",
                     "total_mib", (json_int_t)node->memory_mib, "free_mib", (json_int_t)MAX(node->spare_mib, 0));
}

static int handle_nodes(struct request *request, struct error *err)
{
    size_t count = 0;
    const struct node_record *nodes =
        engine_in_cluster(request->engine) ? cluster_nodes(request->engine, &count) : NULL;
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, render_node(&nodes[i]));
    reply_json(request, 200, json_pack("{s:o}", "nodes", list));
    return 0;
}

static int handle_drain(struct request *request, struct error *err)
{
    drain_set(request->engine, streq(request->route->method, "POST"));
    reply_json(request, 202, render_drain(request->engine));
    return 0;
}

static void on_reloaded(void *data, const struct error *error, json_t *report)
{
    if (error)
        reply_error(data, error);
    else
        reply_json(data, 200, json_incref(report));
}

static int handle_reload(struct request *request, struct error *err)
{
    const struct native_server *server = &request->native->server;
    if (!server->reload)
        return error_say(err, ENOTSUP, "a throwaway server keeps the settings that it began with");
    return server->reload(server->self, on_reloaded, request, err);
}

static void on_staged(void *data, const struct error *error, const struct staged *staged)
{
    struct request *request = data;
    request_on_abandon(request, NULL, NULL);
    if (error)
        reply_error(request, error);
    else
        reply_json(request, 201,
                   json_pack("{s:s, s:o, s:I, s:I, s:I, s:o}", "id", staged->id, "data_dir",
                             json_text(staged->data_dir), "sandboxes", (json_int_t)staged->sandboxes, "snapshots",
                             (json_int_t)staged->snapshots, "volumes", (json_int_t)staged->volumes, "disk_only",
                             render_troubles(staged->disk_only)));
}

static void on_backup_abandoned(void *engine)
{
    staging_cancel(engine);
}

static int handle_backup(struct request *request, struct error *err)
{
    int r = staging_begin(request->engine, on_staged, request, err);
    if (r >= 0)
        request_on_abandon(request, on_backup_abandoned, request->engine);
    return r;
}

static int handle_pool(struct request *request, struct error *err)
{
    if (engine_in_cluster(request->engine) && !node_runs_sandboxes(cluster_self(request->engine)))
        return error_say(err, ENOTSUP, "this node serves only the API, and has no pool");
    struct engine_status status = engine_status(request->engine);
    reply_json(request, 200, render_pool(&status));
    return 0;
}

static void on_resized(void *data, const struct outcome *outcome)
{
    if (outcome->error)
        reply_error(data, outcome->error);
    else
        handle_pool(data, NULL);
}

static int handle_grow(struct request *request, struct error *err)
{
    int64_t mib = json_get_count(request->body, "size_mib", 0);
    if (mib < 1 || mib > POOL_MAX_MIB)
        return refuse_field(request, "size_mib", err, "'size_mib' must be from 1 to %d", POOL_MAX_MIB);
    return engine_resize_pool(request->engine, MIB(mib), (struct completion){on_resized, request}, err);
}

static int handle_shrink(struct request *request, struct error *err)
{
    return engine_resize_pool(request->engine, 0, (struct completion){on_resized, request}, err);
}

static const struct field grow_fields[] = {{"size_mib", FIELD_COUNT, FIELD_REQUIRED}, {0}};

const struct route operator_routes[] = {
    {"GET", ADMIN "/status", handle_status},
    {"GET", ADMIN "/nodes", handle_nodes},
    {"POST", ADMIN "/drain", handle_drain},
    {"DELETE", ADMIN "/drain", handle_drain},
    {"POST", ADMIN "/config:reload", handle_reload},
    {"POST", ADMIN "/backups", handle_backup},
    {"GET", ADMIN "/pool", handle_pool},
    {"POST", ADMIN "/pool:grow", handle_grow, ROUTE_STRICT, grow_fields},
    {"POST", ADMIN "/pool:shrink", handle_shrink},
    {0},
};
