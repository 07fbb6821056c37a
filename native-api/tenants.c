/* The admin routes for tenants and their quotas. */
#include <inttypes.h>

#include "native-api/clearance.h"
#include "native-api/tenants.h"
#include "native-api/values.h"

#define TENANTS "/admin/api/v1/tenants"
#define QUOTA_MAX INT32_MAX

static const struct field quota_fields[] = {
    {"sandboxes", FIELD_COUNT},
    {"cpus", FIELD_COUNT},
    {"memory_mib", FIELD_COUNT},
    {"disk_mib", FIELD_COUNT},
    {"snapshots", FIELD_COUNT},
    {"requests_per_second", FIELD_COUNT},
    {0},
};
static const struct field tenant_fields[] = {
    {"name", FIELD_STRING, FIELD_REQUIRED},
    {"quotas", FIELD_OBJECT, FIELD_STRICT, quota_fields},
    {0},
};

bool request_sees_all(const struct request *request)
{
    return caller_may(&request->caller, SCOPE_ADMIN) && !request->caller.acting;
}

bool request_sees(const struct request *request, const char *tenant)
{
    return request_sees_all(request) || streq(tenant, request->tenant);
}

int request_find_tenant(const struct request *request, const char *name, const struct tenant_record **ret,
                        struct error *err)
{
    *ret = tenant_find_named(request->engine, name);
    if (*ret && request_sees(request, (*ret)->id))
        return 0;
    return error_say(err, ENOENT, "there is no tenant named '%.100s'", name);
}

static json_t *render(const struct request *request, const struct tenant_record *tenant, const struct holdings *all)
{
    const struct holdings *usage = &all[tenant - tenants_roster(request->engine)->tenants];
    json_t *quotas = json_object(), *used = json_object();
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
        int64_t limit = tenant->quotas[quota];
        json_object_set_new(quotas, quota_names[quota], limit == NO_QUOTA ? json_null() : json_integer(limit));
        if (quota != QUOTA_REQUESTS)
            json_object_set_new(used, quota_names[quota], json_integer(usage->of[quota]));
    }
    return json_pack("{s:o, s:s, s:o, s:o, s:o}", "id", json_id("", tenant->id), "name", tenant->name, "quotas", quotas,
                     "usage", used, "created_at", json_time(tenant->created_at));
}

static void reply_tenant(struct request *request, int status, const struct tenant_record *tenant)
{
    cleanup_free struct holdings *usage = tenants_usage(request->engine);
    reply_json(request, status, render(request, tenant, usage));
}

static int handle_list(struct request *request, struct error *err)
{
    const struct roster *roster = tenants_roster(request->engine);
    cleanup_free struct holdings *usage = tenants_usage(request->engine);
    json_t *list = json_array();
    for (size_t i = 0; i < roster->tenant_count; i++)
        if (request_sees(request, roster->tenants[i].id))
            json_array_append_new(list, render(request, &roster->tenants[i], usage));
    reply_json(request, 200, json_pack("{s:o}", "tenants", list));
    return 0;
}

static int handle_get(struct request *request, struct error *err)
{
    const struct tenant_record *tenant;
    int r = request_find_tenant(request, request->parameter, &tenant, err);
    if (r >= 0)
        reply_tenant(request, 200, tenant);
    return r;
}

static void on_changed(void *data, const struct error *error, const char *id, const char *secret)
{
    struct request *request = data;
    const struct tenant_record *tenant = error ? NULL : tenant_find(request->engine, id);
    request_concerns(request, tenant ? id : NULL, NULL, NULL);
    if (error)
        reply_error(request, error);
    else if (tenant)
        reply_tenant(request, request->parameter ? 200 : 201, tenant);
    else
        reply_json(request, 204, NULL);
}

static int read_quotas(struct request *request, const json_t *object, int64_t quotas[static QUOTA_COUNT],
                       struct error *err)
{
    cleanup_buf struct buf text = {0};
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
        const char *name = quota_names[quota];
        quotas[quota] = json_get_count(object, name, NO_QUOTA);
        if (quotas[quota] > QUOTA_MAX)
            return refuse_field(request, name, err, "'%s' is more than %d", name, QUOTA_MAX);
        if (quotas[quota] != NO_QUOTA)
            buf_printf(&text, "%s%s=%" PRId64, text.size > 0 ? " " : "", name, quotas[quota]);
    }
    request_concerns(request, NULL, NULL, text.size > 0 ? buf_string(&text) : "no quotas");
    return 0;
}

static int handle_create(struct request *request, struct error *err)
{
    int64_t quotas[QUOTA_COUNT];
    int r = read_quotas(request, json_object_get(request->body, "quotas"), quotas, err);
    return r < 0 ? r
                 : tenant_create(request->engine, json_get_string(request->body, "name"), quotas,
                                 (struct tenants_completion){on_changed, request}, err);
}

static int handle_set_quotas(struct request *request, struct error *err)
{
    const struct tenant_record *tenant;
    int64_t quotas[QUOTA_COUNT];
    int r = request_find_tenant(request, request->parameter, &tenant, err);
    if (r >= 0)
        r = read_quotas(request, request->body, quotas, err);
    if (r >= 0)
        tenant_set_quotas(request->engine, tenant, quotas, (struct tenants_completion){on_changed, request});
    return r;
}

static int handle_delete(struct request *request, struct error *err)
{
    const struct tenant_record *tenant;
    int r = request_find_tenant(request, request->parameter, &tenant, err);
    return r < 0 ? r : tenant_delete(request->engine, tenant, (struct tenants_completion){on_changed, request}, err);
}

const struct route tenant_routes[] = {
    {"GET", TENANTS, handle_list, ROUTE_COUNTS},
    {"POST", TENANTS, handle_create, ROUTE_STRICT, tenant_fields},
    {"GET", TENANTS "/{tenant}", handle_get, ROUTE_COUNTS},
    {"DELETE", TENANTS "/{tenant}", handle_delete},
    {"PUT", TENANTS "/{tenant}/quotas", handle_set_quotas, ROUTE_STRICT | ROUTE_COUNTS, quota_fields},
    {0},
};
