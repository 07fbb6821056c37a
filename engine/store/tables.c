/* The columns of each table. rows.c acts on them. */
#include "engine/audit/record.h"
#include "engine/cluster/node.h"
#include "engine/session/record.h"
#include "engine/store/columns.h"
#include "engine/store/store.h"
#include "engine/volume/record.h"
#include "engine/warm/record.h"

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
