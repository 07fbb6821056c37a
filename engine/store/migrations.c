#include "engine/store/migrations.h"

#include <stddef.h>

/* Times are milliseconds since 1970. Booleans are 0 or 1. */
const char *const migrations[] = {
    "CREATE TABLE tenants ("
    "  id TEXT PRIMARY KEY,"
    "  name TEXT NOT NULL UNIQUE,"
    "  created_at BIGINT NOT NULL);"

    "CREATE TABLE api_keys ("
    "  id TEXT PRIMARY KEY,"
    "  tenant TEXT NOT NULL REFERENCES tenants (id),"
    "  name TEXT NOT NULL,"
    "  digest TEXT NOT NULL UNIQUE,"
    "  created_at BIGINT NOT NULL,"
    "  UNIQUE (tenant, name));"

    "CREATE TABLE sandboxes ("
    "  id TEXT PRIMARY KEY,"
    "  tenant TEXT NOT NULL REFERENCES tenants (id),"
    "  node TEXT NOT NULL,"
    "  epoch BIGINT NOT NULL,"
    "  state TEXT NOT NULL,"
    "  runtime TEXT NOT NULL,"
    "  slot TEXT NOT NULL,"
    "  template_id TEXT NOT NULL,"
    "  template_digest TEXT NOT NULL,"
    "  cpus BIGINT NOT NULL,"
    "  memory_mib BIGINT NOT NULL,"
    "  disk_mib BIGINT NOT NULL,"
    "  processes BIGINT NOT NULL,"
    "  metadata TEXT NOT NULL,"
    "  variables TEXT NOT NULL,"
    "  internet_allowed BIGINT NOT NULL,"
    "  access_token TEXT NOT NULL,"
    "  token_required BIGINT NOT NULL,"
    "  started_at BIGINT NOT NULL,"
    "  ends_at BIGINT NOT NULL,"
    "  updated_at BIGINT NOT NULL);"

    "CREATE TABLE operations ("
    "  id TEXT PRIMARY KEY,"
    "  tenant TEXT NOT NULL REFERENCES tenants (id),"
    "  sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,"
    "  kind TEXT NOT NULL,"
    "  state TEXT NOT NULL," /* running, succeeded or failed */
    "  failure TEXT,"
    "  created_at BIGINT NOT NULL,"
    "  finished_at BIGINT);"
    "CREATE INDEX operations_by_sandbox ON operations (sandbox);"

    "CREATE TABLE idempotency_keys ("
    "  tenant TEXT NOT NULL REFERENCES tenants (id),"
    "  key TEXT NOT NULL,"
    "  fingerprint TEXT NOT NULL,"
    "  sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,"
    "  created_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, key));"
    "CREATE INDEX idempotency_keys_by_sandbox ON idempotency_keys (sandbox);",

    NULL,
};
