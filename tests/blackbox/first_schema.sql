-- The database of the first release, without its rows. Never change this.
CREATE TABLE api_keys (id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants (id), name TEXT NOT NULL, digest
    TEXT NOT NULL UNIQUE, created_at BIGINT NOT NULL, UNIQUE (tenant, name));
CREATE TABLE idempotency_keys (tenant TEXT NOT NULL REFERENCES tenants (id), key TEXT NOT NULL, fingerprint TEXT NOT
    NULL, sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE, created_at BIGINT NOT NULL, PRIMARY KEY
    (tenant, key));
CREATE TABLE operations (id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants (id), sandbox TEXT NOT NULL
    REFERENCES sandboxes (id) ON DELETE CASCADE, kind TEXT NOT NULL, state TEXT NOT NULL, failure TEXT, created_at
    BIGINT NOT NULL, finished_at BIGINT);
CREATE TABLE sandboxes (id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants (id), node TEXT NOT NULL, epoch
    BIGINT NOT NULL, state TEXT NOT NULL, template_id TEXT NOT NULL, template_name TEXT NOT NULL, runtime TEXT NOT NULL,
    template_digest TEXT NOT NULL, envd_digest TEXT NOT NULL, cpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL, disk_mib
    BIGINT NOT NULL, processes BIGINT NOT NULL, metadata TEXT NOT NULL, variables TEXT NOT NULL, internet_allowed BIGINT
    NOT NULL, auto_pause BIGINT NOT NULL, auto_pause_memory BIGINT NOT NULL, auto_resume BIGINT NOT NULL, lifetime
    BIGINT NOT NULL, retention BIGINT NOT NULL, access_token TEXT NOT NULL, token_required BIGINT NOT NULL, slot TEXT
    NOT NULL, host_boot TEXT NOT NULL, snapshot TEXT NOT NULL, memory_lost BIGINT NOT NULL, started_at BIGINT NOT NULL,
    ends_at BIGINT NOT NULL, rested_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);
CREATE TABLE schema_versions (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL);
CREATE TABLE snapshots (id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants (id), node TEXT NOT NULL, sandbox
    TEXT NOT NULL, kind TEXT NOT NULL, has_memory BIGINT NOT NULL, runtime TEXT NOT NULL, template_digest TEXT NOT NULL,
    envd_digest TEXT NOT NULL, cpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL, disk_mib BIGINT NOT NULL, processes
    BIGINT NOT NULL, variables TEXT NOT NULL, template_id TEXT NOT NULL, name TEXT NOT NULL, tag TEXT NOT NULL,
    created_at BIGINT NOT NULL, manifest TEXT, receipt TEXT, updated_at BIGINT NOT NULL);
CREATE TABLE tenants (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, created_at BIGINT NOT NULL);
CREATE INDEX snapshots_by_template ON snapshots (template_id);
CREATE INDEX operations_by_sandbox ON operations (sandbox);
CREATE INDEX idempotency_keys_by_sandbox ON idempotency_keys (sandbox);
