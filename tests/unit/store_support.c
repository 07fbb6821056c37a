#include "store_support.h"

#include <libpq-fe.h>
#include <sqlite3.h>

struct store *store;
bool on_postgres;

static struct error failure;
static PGconn *behind;
static char schema[ID_SIZE + 8];
static int detour;
static struct store *members[8];
static size_t member_count;

static void drop_schema(void)
{
    while (member_count > 0)
        store_close(members[--member_count]);
    cleanup_free char *drop = xasprintf("SET client_min_messages = error; DROP SCHEMA %s CASCADE", schema);
    PQclear(PQexec(behind, drop));
    PQfinish(behind);
}

void use_postgres(void)
{
    const char *url = getenv("ALCOVE_TEST_POSTGRES");
    if (isempty(url))
        skip_because("needs PostgreSQL, in ALCOVE_TEST_POSTGRES");
    behind = PQconnectdb(url);
    require_text(PQerrorMessage(behind), "");
    on_postgres = true;
    snprintf(schema, sizeof(schema), "test_%s", id_new((char[ID_SIZE]){0}));
    cleanup_free char *create = xasprintf("CREATE SCHEMA %s; SET search_path = %s", schema, schema);
    sql(create);
    require(atexit(drop_schema) == 0);
}

int detour_postgres(int port)
{
    if (!streq(PQhostaddr(behind), "127.0.0.1"))
        skip_because("needs a PostgreSQL on 127.0.0.1");
    detour = port;
    return (int)strtol(PQport(behind), NULL, 10);
}

static int open_shared(struct store **ret, struct error *err)
{
    const char *base = getenv("ALCOVE_TEST_POSTGRES") ?: "";
    cleanup_buf struct buf url = {0};
    buf_printf(&url, "%s%coptions=-csearch_path%%3D%s", base, strchr(base, '?') ? '&' : '?', schema);
    if (detour)
        buf_printf(&url, "&port=%d&sslmode=disable&gssencmode=disable", detour);
    return store_open_shared(buf_string(&url), 4, ret, err);
}

int open_store(struct error *err)
{
    store_close(TAKE(store));
    return on_postgres ? open_shared(&store, err) : store_open(scratch_path("store.db"), &store, err);
}

void open_with_tenants(void)
{
    require_ok(open_store(&failure), failure);
    sql("INSERT INTO tenants (id, name, created_at) VALUES ('ours', 'ours', 0), ('theirs', 'theirs', 0)");
}

struct store *join_as(const char *id, struct node_record *ret_node)
{
    struct node_record node = {.state = NODE_READY, .runtime = "container"};
    TEXT_COPY(node.id, id);
    require(member_count < ARRAY_SIZE(members));
    struct store **member = &members[member_count++];
    require_ok(open_shared(member, &failure), failure);
    require_ok(store_join(*member, &node, &failure), failure);
    if (ret_node)
        *ret_node = node;
    return *member;
}

static int64_t ask_postgres(const char *statement)
{
    PGresult *result = PQexec(behind, statement);
    require_text(PQresultErrorMessage(result), "");
    const char *text = PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "0";
    int64_t number = streq(text, "t") ? 1 : strtoll(text, NULL, 10);
    PQclear(result);
    return number;
}

int64_t sql(const char *statement)
{
    if (on_postgres)
        return ask_postgres(statement);
    sqlite3 *db;
    sqlite3_stmt *rows;
    require_int(sqlite3_open(scratch_path("store.db"), &db), SQLITE_OK);
    require_int(sqlite3_prepare_v2(db, statement, -1, &rows, NULL), SQLITE_OK);
    int64_t number = sqlite3_step(rows) == SQLITE_ROW ? sqlite3_column_int64(rows, 0) : 0;
    require_int(sqlite3_finalize(rows), SQLITE_OK);
    sqlite3_close(db);
    return number;
}

struct sandbox_record sandbox(const char *id, enum sandbox_state state)
{
    static json_t *metadata, *variables, *policy, *https_ports;
    if (!metadata) {
        metadata = json_pack("{s:s}", "it's", "\"quoted\"");
        variables = json_pack("{s:s}", "SECRET", "s");
        policy = json_pack("{s:[s]}", "deny", "0.0.0.0/0");
        https_ports = json_pack("[i]", 8443);
    }
    struct sandbox_record record = {
        .tenant = "ours",
        .node = "here",
        .epoch = 1,
        .state = state,
        .slot = "slot",
        .template_id = "base",
        .template_name = "name",
        .makeup = {"container", "digest", "envd", {2, 1024, 10240, 4096}},
        .lifecycle = {.auto_pause = true, .auto_resume = true, .lifetime = 300000, .retention = 3600000},
        .host_boot = "boot",
        .snapshot = "latest",
        .memory_lost = true,
        .rested_at = 1700000200000,
        .metadata = metadata,
        .variables = variables,
        .policy = policy,
        .ingress = {"traffic", "localhost:${PORT}", https_ports, true, NULL},
        .access_token = "token",
        .token_required = true,
        .started_at = 1700000000000,
        .ends_at = 1700000300000,
    };
    TEXT_COPY(record.id, id);
    return record;
}

void put_sandbox(struct store *into, struct sandbox_record record, struct operation_record *operation)
{
    struct operation_record plain = {0};
    operation = operation ?: &plain;
    operation->kind = "test";
    id_new(operation->id);
    require_ok(store_begin_operation(into, operation, &record, &(struct idempotency){0}, NULL, &failure), failure);
    require_ok(store_finish_operation(into, operation, &record, NULL, false, &failure), failure);
}
