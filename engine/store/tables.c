#include "engine/store/tables.h"

#include <pthread.h>

#include "common/clock.h"
#include "engine/audit/record.h"
#include "engine/cluster/node.h"
#include "engine/session/record.h"
#include "engine/store/store.h"
#include "engine/volume/record.h"
#include "engine/warm/record.h"

enum type {
    TYPE_ARRAY,
    TYPE_STRING /* Allocated, or NULL. */,
    TYPE_INT,
    TYPE_BOOL,
    TYPE_JSON,
    TYPE_JSON_OR_NULL,
    TYPE_STATE,
    TYPE_KIND
};

struct column {
    const char *name;
    enum type type;
    size_t offset, size;
};

struct table {
    const char *name;
    const struct column *columns; /* Up to one without a name. */
    size_t record_size;
    const char *guard; /* When a row may be replaced. */
    char *save;
};

#define COLUMN(record, name, type, member)                                                     \
    {                                                                                          \
        name, TYPE_##type, offsetof(record, member), sizeof(__typeof__(((record *)0)->member)) \
    }
#define SANDBOX(name, type, member) COLUMN(struct sandbox_record, name, type, member)
#define SNAPSHOT(name, type, member) COLUMN(struct stored_snapshot, name, type, record.member)
#define SECRET(name, type, member) COLUMN(struct secret_record, name, type, member)
#define EVENT(name, type, member) COLUMN(struct secret_event, name, type, member)
#define SESSION(name, type, member) COLUMN(struct session_record, name, type, member)
#define VOLUME(name, type, member) COLUMN(struct volume_record, name, type, member)
#define RULE(name, type, member) COLUMN(struct warm_rule, name, type, member)
#define ORDER(name, type, member) COLUMN(struct order_record, name, type, member)
#define BUILD(name, type, member) COLUMN(struct build_record, name, type, member)
#define TENANT(name, type, member) COLUMN(struct tenant_record, name, type, member)
#define KEY(name, type, member) COLUMN(struct key_record, name, type, member)
#define AUDIT(name, type, member) COLUMN(struct audit_record, name, type, member)
#define LIFECYCLE(name, type, member) COLUMN(struct lifecycle_event, name, type, member)
#define WEBHOOK(name, type, member) COLUMN(struct webhook_record, name, type, member)
#define NODE(name, type, member) COLUMN(struct node_record, name, type, member)
#define MAKEUP(OF)                                                                                          \
    OF("runtime", ARRAY, makeup.runtime), OF("template_digest", ARRAY, makeup.template_digest),             \
        OF("envd_digest", ARRAY, makeup.envd_digest), OF("cpus", INT, makeup.resources.cpus),               \
        OF("memory_mib", INT, makeup.resources.memory_mib), OF("disk_mib", INT, makeup.resources.disk_mib), \
        OF("processes", INT, makeup.resources.processes)

static const struct column sandbox_columns[] = {
    SANDBOX("id", ARRAY, id),
    SANDBOX("tenant", ARRAY, tenant),
    SANDBOX("node", ARRAY, node),
    SANDBOX("epoch", INT, epoch),
    SANDBOX("state", STATE, state),
    SANDBOX("template_id", ARRAY, template_id),
    SANDBOX("template_name", ARRAY, template_name),
    MAKEUP(SANDBOX),
    SANDBOX("metadata", JSON, metadata),
    SANDBOX("variables", JSON, variables),
    SANDBOX("policy", JSON, policy),
    SANDBOX("volumes", JSON_OR_NULL, volumes),
    SANDBOX("traffic_token", ARRAY, ingress.traffic_token),
    SANDBOX("host_mask", ARRAY, ingress.host_mask),
    SANDBOX("https_ports", JSON, ingress.https_ports),
    SANDBOX("hides_loopback", BOOL, ingress.hides_loopback),
    SANDBOX("auto_pause", BOOL, lifecycle.auto_pause),
    SANDBOX("auto_pause_memory", BOOL, lifecycle.auto_pause_memory),
    SANDBOX("auto_resume", BOOL, lifecycle.auto_resume),
    SANDBOX("lifetime", INT, lifecycle.lifetime),
    SANDBOX("retention", INT, lifecycle.retention),
    SANDBOX("access_token", ARRAY, access_token),
    SANDBOX("token_required", BOOL, token_required),
    SANDBOX("slot", ARRAY, slot),
    SANDBOX("host_boot", ARRAY, host_boot),
    SANDBOX("snapshot", ARRAY, snapshot),
    SANDBOX("memory_lost", BOOL, memory_lost),
    SANDBOX("started_at", INT, started_at),
    SANDBOX("ends_at", INT, ends_at),
    SANDBOX("rested_at", INT, rested_at),
    SANDBOX("asked", JSON_OR_NULL, asked),
    SANDBOX("settings", JSON_OR_NULL, settings),
    SANDBOX("idle", JSON_OR_NULL, lifecycle.idle),
    SANDBOX("automatic_snapshots", INT, lifecycle.snapshots),
    SANDBOX("exposures", JSON_OR_NULL, ingress.exposures),
    SANDBOX("stays_paused", BOOL, stays_paused),
    SANDBOX("changed_at", INT, changed_at),
    SANDBOX("accessed_at", INT, accessed_at),
    SANDBOX("commanded_at", INT, commanded_at),
    SANDBOX("rewinds", INT, rewinds),
    SANDBOX("time_left", INT, time_left),
    SANDBOX("recovered_at", INT, recovered_at),
    SANDBOX("recovered_from", INT, recovered_from),
    {0},
};

static const struct column snapshot_columns[] = {
    SNAPSHOT("id", ARRAY, id),
    SNAPSHOT("tenant", ARRAY, tenant),
    SNAPSHOT("node", ARRAY, node),
    SNAPSHOT("sandbox", ARRAY, sandbox),
    SNAPSHOT("kind", KIND, kind),
    SNAPSHOT("has_memory", BOOL, has_memory),
    MAKEUP(SNAPSHOT),
    SNAPSHOT("variables", JSON, variables),
    SNAPSHOT("volumes", JSON_OR_NULL, volumes),
    SNAPSHOT("template_id", ARRAY, template_id),
    SNAPSHOT("name", ARRAY, name),
    SNAPSHOT("tags", JSON_OR_NULL, tags),
    SNAPSHOT("settings", JSON_OR_NULL, settings),
    SNAPSHOT("cache_key", ARRAY, cache_key),
    SNAPSHOT("label", ARRAY, label),
    SNAPSHOT("created_at", INT, created_at),
    COLUMN(struct stored_snapshot, "manifest", STRING, manifest),
    COLUMN(struct stored_snapshot, "receipt", STRING, receipt),
    {0},
};

static const struct column secret_columns[] = {
    SECRET("id", ARRAY, id),
    SECRET("tenant", ARRAY, tenant),
    SECRET("name", ARRAY, name),
    SECRET("alias", ARRAY, alias),
    SECRET("version", INT, version),
    SECRET("sealed", STRING, sealed),
    SECRET("source", STRING, source),
    SECRET("hosts", JSON, scope.hosts),
    SECRET("expires_at", INT, scope.expires_at),
    SECRET("rate_per_minute", INT, scope.rate_per_minute),
    SECRET("labels", JSON, labels),
    SECRET("defined", BOOL, defined),
    SECRET("idempotency_key", STRING, idempotency_key),
    SECRET("fingerprint", STRING, fingerprint),
    SECRET("created_at", INT, created_at),
    SECRET("changed_at", INT, changed_at),
    {0},
};

static const struct column secret_event_columns[] = {
    EVENT("id", ARRAY, id),
    EVENT("tenant", ARRAY, tenant),
    EVENT("secret", ARRAY, secret),
    EVENT("name", ARRAY, name),
    EVENT("kind", ARRAY, kind),
    EVENT("version", INT, version),
    EVENT("happened_at", INT, at),
    EVENT("times", INT, count),
    EVENT("sandbox", ARRAY, sandbox),
    EVENT("host", ARRAY, host),
    EVENT("port", INT, port),
    EVENT("reason", ARRAY, reason),
    {0},
};

static const struct column order_columns[] = {
    ORDER("id", ARRAY, id),
    ORDER("tenant", ARRAY, tenant),
    ORDER("node", ARRAY, node),
    ORDER("sandbox", ARRAY, sandbox),
    ORDER("verb", ARRAY, verb),
    ORDER("arguments", JSON_OR_NULL, arguments),
    ORDER("created_at", INT, created_at),
    ORDER("started_at", INT, started_at),
    ORDER("finished_at", INT, finished_at),
    ORDER("restarts", INT, restarts),
    ORDER("last_part", ARRAY, last_part),
    ORDER("result", JSON_OR_NULL, result),
    ORDER("code", INT, code),
    ORDER("failure", ARRAY, failure),
    {0},
};

static const struct column session_columns[] = {
    SESSION("id", ARRAY, id),
    SESSION("tenant", ARRAY, tenant),
    SESSION("sandbox", ARRAY, sandbox),
    SESSION("number", INT, number),
    SESSION("kind", ARRAY, kind),
    SESSION("state", ARRAY, state),
    SESSION("target", JSON, target),
    SESSION("command", JSON, command),
    SESSION("slot", ARRAY, slot),
    SESSION("code", INT, code),
    SESSION("failure", STRING, failure),
    SESSION("token_digest", ARRAY, token_digest),
    SESSION("key", ARRAY, key),
    SESSION("fingerprint", ARRAY, fingerprint),
    SESSION("attachments", INT, attachments),
    SESSION("rewinds", INT, rewinds),
    SESSION("created_at", INT, created_at),
    SESSION("changed_at", INT, changed_at),
    SESSION("token_expires_at", INT, token_expires_at),
    SESSION("expires_at", INT, expires_at),
    {0},
};

static const struct column build_columns[] = {
    BUILD("id", ARRAY, id),
    BUILD("tenant", ARRAY, tenant),
    BUILD("node", ARRAY, node),
    BUILD("template_id", ARRAY, template_id),
    BUILD("name", ARRAY, name),
    BUILD("tags", JSON, tags),
    BUILD("cpus", INT, size.cpus),
    BUILD("memory_mib", INT, size.memory_mib),
    BUILD("disk_mib", INT, size.disk_mib),
    BUILD("processes", INT, size.processes),
    BUILD("created_at", INT, created_at),
    BUILD("started_at", INT, started_at),
    BUILD("finished_at", INT, finished_at),
    BUILD("snapshot", ARRAY, snapshot),
    BUILD("step", ARRAY, step),
    BUILD("failure", STRING, failure),
    BUILD("log", STRING, log),
    {0},
};

static const struct column volume_columns[] = {
    VOLUME("id", ARRAY, id),     VOLUME("tenant", ARRAY, tenant),       VOLUME("node", ARRAY, node),
    VOLUME("name", ARRAY, name), VOLUME("created_at", INT, created_at), {0},
};

static const struct column warm_rule_columns[] = {
    RULE("id", ARRAY, id),
    RULE("tenant", ARRAY, tenant),
    RULE("name", ARRAY, name),
    RULE("snapshot", ARRAY, snapshot),
    RULE("releases", INT, releases),
    RULE("cpus", INT, size.cpus),
    RULE("memory_mib", INT, size.memory_mib),
    RULE("disk_mib", INT, size.disk_mib),
    RULE("fewest", INT, fewest),
    RULE("most", INT, most),
    RULE("per_tick", INT, per_tick),
    RULE("at_once", INT, at_once),
    RULE("enabled", BOOL, enabled),
    RULE("created_at", INT, created_at),
    RULE("changed_at", INT, changed_at),
    {0},
};

static const struct column tenant_columns[] = {
    TENANT("id", ARRAY, id),
    TENANT("name", ARRAY, name),
    TENANT("max_sandboxes", INT, quotas[QUOTA_SANDBOXES]),
    TENANT("max_cpus", INT, quotas[QUOTA_CPUS]),
    TENANT("max_memory_mib", INT, quotas[QUOTA_MEMORY_MIB]),
    TENANT("max_disk_mib", INT, quotas[QUOTA_DISK_MIB]),
    TENANT("max_snapshots", INT, quotas[QUOTA_SNAPSHOTS]),
    TENANT("max_requests", INT, quotas[QUOTA_REQUESTS]),
    TENANT("created_at", INT, created_at),
    {0},
};

static const struct column key_columns[] = {
    KEY("id", ARRAY, id),
    KEY("tenant", ARRAY, tenant),
    KEY("name", ARRAY, name),
    KEY("digest", ARRAY, digest),
    KEY("hint", ARRAY, hint),
    KEY("scopes", INT, scopes),
    KEY("created_at", INT, created_at),
    KEY("rotated_at", INT, rotated_at),
    KEY("expires_at", INT, expires_at),
    KEY("old_digest", ARRAY, old_digest),
    KEY("old_expires_at", INT, old_expires_at),
    {0},
};

static const struct column audit_columns[] = {
    AUDIT("id", ARRAY, id),
    AUDIT("happened_at", INT, at),
    AUDIT("kind", ARRAY, kind),
    AUDIT("tenant", ARRAY, tenant),
    AUDIT("tenant_name", ARRAY, tenant_name),
    AUDIT("actor", ARRAY, actor),
    AUDIT("actor_key", ARRAY, actor_key),
    AUDIT("actor_tenant", ARRAY, actor_tenant),
    AUDIT("action", ARRAY, action),
    AUDIT("target_type", ARRAY, target_type),
    AUDIT("target", ARRAY, target),
    AUDIT("detail", ARRAY, detail),
    AUDIT("method", ARRAY, method),
    AUDIT("path", ARRAY, path),
    AUDIT("status", INT, status),
    AUDIT("duration", INT, duration),
    AUDIT("address", ARRAY, address),
    AUDIT("request_id", ARRAY, request_id),
    {0},
};

static const struct column lifecycle_columns[] = {
    LIFECYCLE("id", ARRAY, id),
    LIFECYCLE("tenant", ARRAY, tenant),
    LIFECYCLE("sandbox", ARRAY, sandbox),
    LIFECYCLE("kind", INT, kind),
    LIFECYCLE("template_id", ARRAY, template_id),
    LIFECYCLE("build", ARRAY, build),
    LIFECYCLE("metadata", JSON_OR_NULL, metadata),
    LIFECYCLE("cpus", INT, cpus),
    LIFECYCLE("memory_mib", INT, memory_mib),
    LIFECYCLE("started_at", INT, started_at),
    LIFECYCLE("ran_for", INT, ran_for),
    LIFECYCLE("ends_at", INT, ends_at),
    LIFECYCLE("reason", ARRAY, reason),
    {0},
};

static const struct column webhook_columns[] = {
    WEBHOOK("id", ARRAY, id),          WEBHOOK("tenant", ARRAY, tenant),       WEBHOOK("name", ARRAY, name),
    WEBHOOK("url", ARRAY, url),        WEBHOOK("sealed", ARRAY, sealed),       WEBHOOK("kinds", INT, kinds),
    WEBHOOK("enabled", BOOL, enabled), WEBHOOK("created_at", INT, created_at), {0},
};

static const struct column node_columns[] = {
    NODE("id", ARRAY, id),
    NODE("name", ARRAY, name),
    NODE("address", ARRAY, address),
    NODE("runtime", ARRAY, runtime),
    NODE("architecture", ARRAY, architecture),
    NODE("cpu_class", ARRAY, cpu_class),
    NODE("state", ARRAY, state),
    NODE("term", INT, term),
    NODE("beat", INT, beat),
    NODE("lease", INT, lease),
    NODE("joined_at", INT, joined_at),
    NODE("cpus", INT, cpus),
    NODE("memory_mib", INT, memory_mib),
    NODE("spare_mib", INT, spare_mib),
    NODE("promised_mib", INT, promised_mib),
    NODE("overcommit", INT, overcommit),
    NODE("places", INT, places),
    NODE("sandboxes", INT, sandboxes),
    NODE("templates", ARRAY, templates),
    {0},
};

static const char *const kinds[] = {
    [SNAPSHOT_PASSING] = "passing",   [SNAPSHOT_AUTOMATIC] = "automatic",   [SNAPSHOT_RESTING] = "resting",
    [SNAPSHOT_TEMPLATE] = "template", [SNAPSHOT_CHECKPOINT] = "checkpoint", [SNAPSHOT_LAYER] = "layer",
};

struct table sandbox_table = {"sandboxes", sandbox_columns, sizeof(struct sandbox_record),
                              "sandboxes.epoch <= excluded.epoch", NULL};
struct table snapshot_table = {"snapshots", snapshot_columns, sizeof(struct stored_snapshot), "TRUE", NULL};
struct table session_table = {"sessions", session_columns, sizeof(struct session_record), "TRUE", NULL};
struct table build_table = {"builds", build_columns, sizeof(struct build_record), "TRUE", NULL};
struct table volume_table = {"volumes", volume_columns, sizeof(struct volume_record), "TRUE", NULL};
struct table warm_rule_table = {"warm_rules", warm_rule_columns, sizeof(struct warm_rule), "TRUE", NULL};
struct table order_table = {"orders", order_columns, sizeof(struct order_record), "TRUE", NULL};
struct table secret_table = {"secrets", secret_columns, sizeof(struct secret_record),
                             "secrets.version + 1 = excluded.version", NULL};
struct table secret_event_table = {"secret_events", secret_event_columns, sizeof(struct secret_event), "TRUE", NULL};
struct table tenant_table = {"tenants", tenant_columns, sizeof(struct tenant_record), "TRUE", NULL};
struct table key_table = {"api_keys", key_columns, sizeof(struct key_record), "FALSE", NULL};
struct table audit_table = {"audit_records", audit_columns, sizeof(struct audit_record), "FALSE", NULL};
struct table webhook_table = {"webhooks", webhook_columns, sizeof(struct webhook_record), "TRUE", NULL};
struct table node_table = {"nodes", node_columns, sizeof(struct node_record), "TRUE", NULL};
struct table lifecycle_table = {"lifecycle_events", lifecycle_columns, sizeof(struct lifecycle_event), "FALSE", NULL};

static pthread_mutex_t composing = PTHREAD_MUTEX_INITIALIZER; /* Guards the statements that are kept. */

const char *snapshot_kind_name(enum snapshot_kind kind)
{
    return kinds[kind];
}

static char *compose_save(const struct table *table)
{
    cleanup_buf struct buf names = {0}, values = {0}, updates = {0};
    int number = 1;
    for (const struct column *column = table->columns; column->name; column++) {
        buf_printf(&names, ", %s", column->name);
        buf_printf(&values, ", $%d", ++number);
        if (!streq(column->name, "id"))
            buf_printf(&updates, ", %s = $%d", column->name, number);
    }
    return xasprintf(
        "INSERT INTO %s (updated_at%s) VALUES ($1%s) ON CONFLICT (id) DO UPDATE SET updated_at = $1%s WHERE %s",
        table->name, buf_string(&names), buf_string(&values), buf_string(&updates), table->guard);
}

static void bind_field(struct db *db, struct db_rows *rows, int number, enum type type, const void *field)
{
    cleanup_buf struct buf json = {0};
    switch (type) {
    case TYPE_ARRAY:
        db_bind_text(db, rows, number, field);
        break;
    case TYPE_STRING:
        db_bind_text(db, rows, number, *(char *const *)field);
        break;
    case TYPE_INT:
        db_bind_int(db, rows, number, *(const int64_t *)field);
        break;
    case TYPE_BOOL:
        db_bind_int(db, rows, number, *(const bool *)field);
        break;
    case TYPE_JSON:
    case TYPE_JSON_OR_NULL:
        json_write(&json, *(json_t *const *)field);
        db_bind_text(db, rows, number, json.size > 0 ? buf_string(&json) : NULL);
        break;
    case TYPE_STATE:
        db_bind_text(db, rows, number, state_name(*(const enum sandbox_state *)field));
        break;
    case TYPE_KIND:
        db_bind_text(db, rows, number, kinds[*(const enum snapshot_kind *)field]);
        break;
    }
}

int table_save(struct db *db, struct table *table, const void *record)
{
    pthread_mutex_lock(&composing);
    if (!table->save)
        table->save = compose_save(table);
    pthread_mutex_unlock(&composing);
    struct db_rows *rows = db_prepare(db, table->save);
    int number = 1;
    db_bind_int(db, rows, number, clock_wall());
    for (const struct column *column = table->columns; column->name; column++)
        bind_field(db, rows, ++number, column->type, (const char *)record + column->offset);
    return db_execute(db, rows);
}

static char *compose_select(const struct table *table, const char *condition)
{
    cleanup_buf struct buf names = {0};
    for (const struct column *column = table->columns; column->name; column++)
        buf_printf(&names, "%s%s", names.size > 0 ? ", " : "", column->name);
    return xasprintf("SELECT %s FROM %s WHERE %s", buf_string(&names), table->name, condition);
}

const char *table_select(const struct table *table, const char *condition, char **kept)
{
    pthread_mutex_lock(&composing);
    if (!*kept)
        *kept = compose_select(table, condition);
    pthread_mutex_unlock(&composing);
    return *kept;
}

/* Returns false if the value makes no sense. */
static bool load_field(struct db_rows *rows, int index, const struct column *column, void *field)
{
    const char *text = db_text(rows, index);
    switch (column->type) {
    case TYPE_ARRAY:
        text_copy(field, column->size, text);
        return true;
    case TYPE_STRING:
        *(char **)field = isempty(text) ? NULL : xstrdup(text);
        return true;
    case TYPE_INT:
        *(int64_t *)field = db_int(rows, index);
        return true;
    case TYPE_BOOL:
        *(bool *)field = db_int(rows, index);
        return true;
    case TYPE_JSON:
    case TYPE_JSON_OR_NULL:
        return (*(json_t **)field = json_loads(text, 0, NULL)) || (column->type == TYPE_JSON_OR_NULL && isempty(text));
    case TYPE_STATE:
        return (*(enum sandbox_state *)field = state_parse(text)) != STATE_INVALID;
    case TYPE_KIND:
        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
            *(enum snapshot_kind *)field = kind;
            if (streq(kinds[kind], text))
                return true;
        }
    }
    return false;
}

void table_load(struct db *db, const struct table *table, struct db_rows *rows, void *ret)
{
    memset(ret, 0, table->record_size);
    for (const struct column *column = table->columns; column->name; column++)
        if (!load_field(rows, (int)(column - table->columns), column, (char *)ret + column->offset))
            db_fail(db, EINVAL, "the database holds a row that cannot be read");
}

void *table_load_all(struct db *db, const struct table *table, struct db_rows *rows, size_t *ret_count)
{
    struct buf records = {0};
    for (*ret_count = 0; db_next(db, rows); ++*ret_count) {
        table_load(db, table, rows, buf_reserve(&records, table->record_size));
        records.size += table->record_size;
    }
    return records.memory;
}
