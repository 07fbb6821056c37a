/* What the store's files share. */
#pragma once

#include <stdatomic.h>

#include "engine/store/changes.h"
#include "engine/store/db.h"
#include "engine/store/store.h"
#include "engine/store/tables.h"

/* PostgreSQL's, in microseconds. */
#define DATABASE_TIME "(EXTRACT(EPOCH FROM statement_timestamp()) * 1000000)::BIGINT"

struct store {
    struct database *database;
    bool shared;        /* It is a cluster's. */
    size_t connections; /* To that. */
    char node[ID_SIZE]; /* Empty until it has joined. */
    _Atomic uint64_t event_serial;
};

/* All of these are within a transaction. */

/* Tells a cluster's nodes that what they hold in memory is out of date. Call it before reading what is to change: such
 * transactions take turns from here on. `tenant` is empty unless the part is kept by tenant. */
void note_change(const struct store *store, struct db *db, enum shared_part part, const char *tenant);
/* As store_retag(). */
void retag_template(const struct store *store, struct db *db, const struct snapshot_record *snapshot, json_t *tags,
                    bool gains);
/* From rows of a tenant, a name, a description and a time. */
void load_entries(struct db *db, struct db_rows *rows, json_t *entries);
/* With what webhooks are owed for it. */
void add_event(struct store *store, struct db *db, const struct lifecycle_event *event);
/* Fails the transaction if it has been deleted. Its lock comes after that of note_change(). */
void require_tenant(struct db *db, const char *id);
void save_sandbox(struct db *db, const struct sandbox_record *sandbox);
/* Fails the transaction unless that fits beside all else that the tenant has in the cluster, apart from that sandbox.
 * Call it first. */
void check_claim(const struct store *store, struct db *db, const char *tenant, const char *sandbox,
                 const struct quota_claim *claim);
