/* Which field of a record goes in which column, so that no statement has to list them. Within a transaction only. */
#pragma once

#include "engine/record.h"
#include "engine/store/db.h"

struct table;

extern struct table sandbox_table;      /* Of struct sandbox_record. A row with a newer epoch is left alone. */
extern struct table snapshot_table;     /* Of struct stored_snapshot. */
extern struct table session_table;      /* Of struct session_record. */
extern struct table build_table;        /* Of struct build_record. */
extern struct table volume_table;       /* Of struct volume_record. */
extern struct table warm_rule_table;    /* Of struct warm_rule. */
extern struct table order_table;        /* Of struct order_record. */
extern struct table secret_table;       /* Of struct secret_record. Only the next version replaces a row. */
extern struct table secret_event_table; /* Of struct secret_event. */
extern struct table tenant_table;       /* Of struct tenant_record. */
extern struct table key_table;          /* Of struct key_record. No row is replaced. */
extern struct table audit_table;        /* Of struct audit_record. Likewise. */
extern struct table webhook_table;      /* Of struct webhook_record. */
extern struct table node_table;         /* Of struct node_record. */
extern struct table lifecycle_table;    /* Of struct lifecycle_event. No row is replaced. */

const char *snapshot_kind_name(enum snapshot_kind kind);

/* Inserts or replaces a row. Returns how many changed. */
int table_save(struct db *db, struct table *table, const void *record);

/* Returns the SQL that selects rows by a condition, and keeps it in *kept for the next time. */
const char *table_select(const struct table *table, const char *condition, char **kept);
void table_load(struct db *db, const struct table *table, struct db_rows *rows, void *ret);
void *table_load_all(struct db *db, const struct table *table, struct db_rows *rows, size_t *ret_count);
