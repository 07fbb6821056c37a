/* Creating a sandbox, and changing its settings. */
#include "native-api/idle.h"
#include "native-api/network.h"
#include "native-api/orders.h"
#include "native-api/sandboxes.h"
#include "native-api/values.h"

#define NAME_MAX_BYTES 256
#define METADATA_MAX 64
#define METADATA_KEY_MAX 128
#define METADATA_VALUE_MAX 1024
#define METADATA_SIZE_MAX 16384

static const struct field resource_fields[] = {
    {"vcpu", FIELD_COUNT},
    {"memory_mib", FIELD_COUNT},
    {"disk_mib", FIELD_COUNT},
    {0},
};

const struct field create_fields[] = {
    {"template", FIELD_STRING},
    {"snapshot_id", FIELD_STRING},
    {"runtime", FIELD_STRING, 0, NULL, "firecracker fc container cloud-hypervisor ch gvisor gv"},
    {"name", FIELD_STRING},
    {"env", FIELD_STRING_MAP},
    {"metadata", FIELD_OBJECT},
    {"resources", FIELD_OBJECT, 0, resource_fields},
    {"network_policy", FIELD_OBJECT, 0, policy_fields},
    {"auto_lifecycle", FIELD_OBJECT, 0, idle_fields},
    {"idle_timeout", FIELD_STRING},
    {"idle_action", FIELD_STRING, 0, NULL, "suspend delete"},
    {"volume_mounts", FIELD_OBJECTS},
    {0},
};

#define POLICY_CHANGE(fields)                                                         \
    (const struct field[])                                                            \
    {                                                                                 \
        {"mode", FIELD_STRING, FIELD_REQUIRED, NULL, "set inherit_template_default"}, \
            {"policy", FIELD_OBJECT, 0, fields},                                      \
        {                                                                             \
            0                                                                         \
        }                                                                             \
    }

const struct field patch_fields[] = {
    {"metadata", FIELD_OBJECT},
    {"resources", FIELD_OBJECT, 0, resource_fields},
    {"network_policy", FIELD_OBJECT, 0, POLICY_CHANGE(policy_fields)},
    {"auto_lifecycle", FIELD_OBJECT, 0, POLICY_CHANGE(idle_fields)},
    {0},
};

static int check_metadata(struct request *request, struct error *err)
{
    json_t *metadata = json_object_get(request->body, "metadata"), *value;
    if (json_object_size(metadata) > METADATA_MAX)
        return refuse_field(request, "metadata", err, "'metadata' can have %d entries", METADATA_MAX);
    size_t size = 0;
    const char *key;
    json_object_foreach(metadata, key, value) {
        const char *text = json_string_value(value);
        if (!text && !json_is_integer(value) && !json_is_boolean(value)) {
            request_detail(request, "field", "metadata");
            return error_say(err, EDOM, "'metadata.%.150s' must be a string, a whole number or a boolean", key);
        }
        if (strlen(key) > METADATA_KEY_MAX)
            return refuse_field(request, "metadata", err, "a key of 'metadata' is longer than %d bytes",
                                METADATA_KEY_MAX);
        if (text && (json_string_length(value) > METADATA_VALUE_MAX || strlen(text) != json_string_length(value)))
            return refuse_field(request, "metadata", err, "'metadata.%s' must be at most %d bytes, with no NUL", key,
                                METADATA_VALUE_MAX);
        size += strlen(key) + (text ? strlen(text) : json_dumpb(value, NULL, 0, JSON_ENCODE_ANY));
    }
    return size > METADATA_SIZE_MAX
               ? refuse_field(request, "metadata", err, "'metadata' is larger than %d bytes", METADATA_SIZE_MAX)
               : 0;
}

/* Adds them to `into`, under the engine's names. */
static int read_resources(struct request *request, json_t *into, struct error *err)
{
    static const struct {
        const char *field, *name;
        int min, max;
    } limits[] = {
        {"resources.vcpu", "cpus", 1, 32},
        {"resources.memory_mib", "memory_mib", 512, 8192},
        {"resources.disk_mib", "disk_mib", 1, DISK_MAX_MIB},
    };
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        json_t *value =
            json_object_get(json_object_get(request->body, "resources"), startswith(limits[i].field, "resources."));
        if (value && (json_integer_value(value) < limits[i].min || json_integer_value(value) > limits[i].max))
            return refuse_field(request, limits[i].field, err, "'%s' must be from %d to %d", limits[i].field,
                                limits[i].min, limits[i].max);
        if (value)
            json_object_set(into, limits[i].name, value);
    }
    return 0;
}

/* Clients send "fc" because it is SPACE's default, so it asks for nothing unless the operator says that it does. */
static int check_runtime(struct request *request, struct error *err)
{
    const char *asked = json_get_string(request->body, "runtime");
    struct makeup base = engine_base(request->engine);
    bool is_firecracker = !asked || words_contain("firecracker fc", asked);
    if (!is_firecracker && !streq(asked, "container"))
        return refuse_field(request, "runtime", err, "alcove has no runtime '%s': this server's is '%s'", asked,
                            base.runtime);
    if (asked && !streq(is_firecracker ? "firecracker" : asked, base.runtime) &&
        request->native->options.strict_runtime)
        return refuse_field(request, "runtime", err, "this server's runtime is '%s', not '%s'", base.runtime, asked);
    return 0;
}

/* `refusal` is for what may have been otherwise when the same request was first made. */
static int read_source(struct request *request, json_t *arguments, struct error *refusal, struct error *err)
{
    const char *template = json_get_string(request->body, "template"),
               *text = json_get_string(request->body, "snapshot_id");
    json_t *asked = json_object_get(arguments, "asked");
    if (!template == !text)
        return blame_field(request, "template",
                           error_say(err, template ? EINVAL : EDOM, "one of 'template' and 'snapshot_id' is required"));
    if (template) {
        struct release release;
        if (blame_field(request, "template", release_look_up(request, template, &release, err)) < 0)
            return -EINVAL;
        json_object_set_new(arguments, "template", json_string(release.reference));
        json_object_update_new(asked, json_pack("{s:s, s:s}", "template", template, "template_digest", release.digest));
        return 0;
    }
    char id[ID_SIZE];
    if (blame_field(request, "snapshot_id", public_id_parse("snap_", text, id, err)) < 0)
        return -EINVAL;
    if (!engine_find_snapshot(request->engine, request->tenant, id))
        error_format(refusal, ENOENT, false, "there is no snapshot %s", text);
    return json_object_set_new(arguments, "snapshot", json_string(id));
}

static int check_create(struct request *request, struct error *err)
{
    const json_t *body = request->body;
    if (json_string_length(json_object_get(body, "name")) > NAME_MAX_BYTES)
        return refuse_field(request, "name", err, "'name' is longer than %d bytes", NAME_MAX_BYTES);
    if (blame_field(request, "env", variables_check(json_object_get(body, "env"), err)) < 0)
        return -EINVAL;
    if (json_array_size(json_object_get(body, "volume_mounts")) > 0)
        return error_say(err, ENOENT, "this server has no block volumes to mount");
    int r = check_runtime(request, err);
    return r < 0 ? r : check_metadata(request, err);
}

/* A policy that was good when the request was first made may name a secret or a profile that has gone since. */
static void defer(int result, const struct error *err, struct error *refusal)
{
    if (result < 0)
        *refusal = *err;
}

static const char *idle_field_of(const json_t *body)
{
    if (json_object_get(body, "auto_lifecycle"))
        return "auto_lifecycle";
    return json_object_get(body, "idle_timeout") ? "idle_timeout" : "idle_action";
}

static void check_quota(const struct request *request, const json_t *arguments, struct error *refusal)
{
    const json_t *asked = json_object_get(arguments, "asked");
    struct create_request create = {
        .tenant = request->tenant,
        .template = json_get_string(arguments, "template"),
        .snapshot = json_get_string(arguments, "snapshot"),
        .cpus = json_get_count(asked, "cpus", 0),
        .memory_mib = json_get_count(asked, "memory_mib", 0),
        .disk_mib = json_get_count(asked, "disk_mib", 0),
    };
    engine_check_quota(request->engine, &create, refusal);
}

int handle_create_sandbox(struct request *request, struct error *err)
{
    const json_t *body = request->body;
    cleanup_json json_t *idle = NULL, *policy = NULL;
    cleanup_json json_t *arguments =
        json_pack("{s:{s:O*}, s:O*, s:O*}", "asked", "name", json_object_get(body, "name"), "metadata",
                  json_object_get(body, "metadata"), "variables", json_object_get(body, "env"));
    struct error refusal = {0};
    int r = read_source(request, arguments, &refusal, err);
    if (r >= 0)
        r = check_create(request, err);
    if (r >= 0)
        r = read_resources(request, json_object_get(arguments, "asked"), err);
    if (r >= 0)
        r = blame_field(request, idle_field_of(body), idle_read_create(body, &idle, err));
    if (r < 0)
        return r;
    if (refusal.code == 0)
        check_quota(request, arguments, &refusal);
    defer(network_read_create(request, json_object_get(body, "network_policy"), &policy, err), err, &refusal);
    json_object_update_new(arguments, json_pack("{s:O, s:O*}", "idle", idle, "policy", policy));
    order_accept(request, "create", TAKE(arguments), &refusal);
    return 0;
}

/* Returns 1 if the body changes that policy. *ret is then NULL for the default. */
static int read_policy_change(struct request *request, const char *name, json_t **ret, struct error *err)
{
    const json_t *change = json_object_get(request->body, name);
    *ret = json_object_get(change, "policy");
    if (change && streq(json_get_string(change, "mode"), "set") != (*ret != NULL))
        return blame_field(request, name,
                           error_say(err, EDOM, "'%s.policy' goes with the mode 'set', and only with that", name));
    return change != NULL;
}

static int read_policies(struct request *request, json_t *changes, struct error *refusal, struct error *err)
{
    json_t *given;
    cleanup_json json_t *idle = NULL, *policy = NULL;
    int r = read_policy_change(request, "auto_lifecycle", &given, err);
    if (r > 0)
        r = blame_field(request, "auto_lifecycle", idle_read(given, &idle, err));
    if (r >= 0)
        r = read_policy_change(request, "network_policy", &given, err);
    if (r > 0 && request_sandbox(request))
        defer(network_read_update(request, request_sandbox(request), given, &policy, err), err, refusal);
    json_object_update_new(changes, json_pack("{s:O*, s:O*}", "idle", idle, "policy", policy));
    return r;
}

int handle_patch_sandbox(struct request *request, struct error *err)
{
    cleanup_json json_t *changes = json_pack("{s:O*}", "metadata", json_object_get(request->body, "metadata"));
    if (json_object_get(json_object_get(request->body, "resources"), "disk_mib"))
        return refuse_field(request, "resources.disk_mib", err, "a sandbox's disk cannot change its size");
    struct error refusal = {0};
    int r = check_metadata(request, err);
    if (r >= 0)
        r = read_resources(request, changes, err);
    if (r >= 0)
        r = read_policies(request, changes, &refusal, err);
    if (r < 0)
        return r;
    order_accept(request, "update", TAKE(changes), &refusal);
    return 0;
}
