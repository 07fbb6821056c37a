/* All that is stored, behind whole transactions. Calls block and may come from any thread. The SQL keeps to what
 * SQLite and PostgreSQL share. A write survives the death of the server; one marked "synced" also a power cut.
 * In a cluster, any call may fail with -EAGAIN, and has then written nothing. */
#pragma once

#include "engine/build/record.h"
#include "engine/event/record.h"
#include "engine/order/record.h"
#include "engine/record.h"
#include "engine/secret/record.h"
#include "engine/tenant/claim.h"

struct store;

struct stored_snapshot {
    struct snapshot_record record;
    char *manifest; /* NULL if the pool has no copy. */
    char *receipt;  /* NULL until object storage has all of it. */
};

void stored_snapshot_done(struct stored_snapshot *snapshot);

struct operation_record {
    char id[ID_SIZE];
    const char *kind;
    const char *order;                      /* The id of the one that it is a part of, or NULL. */
    bool synced;                            /* Its result is. */
    const struct stored_snapshot *snapshot; /* One that it made, to store with its success. */
    bool refused;                           /* It is stored only to fail, so its sandbox counts against no quota. */
    struct quota_claim claim;               /* In a cluster, it begins only if this fits, and holds it until its end. */
    struct lifecycle_event event;           /* Likewise, unless its kind is 0. It gets its id from the store. */
};

struct idempotency {
    const char *key;
    const char *fingerprint; /* Of the request. */
};

/* Creates the database, or migrates an older one. */
int store_open(const char *path, struct store **ret, struct error *err);
/* The same for a cluster's, in PostgreSQL. nodes.h says how to join that. */
int store_open_shared(const char *url, size_t connections, struct store **ret, struct error *err);
int store_check_url(const char *url, struct error *err);
/* Whether that server answers, and takes writes. It changes nothing. */
int store_probe(const char *url, struct error *err);
void store_close(struct store *store);

/* Stores an operation as open, and the sandbox as it should be found after a crash.
 *
 * If `idempotency` has a key that was used before, it stores nothing. It then returns 1 and the sandbox that the key
 * made in *ret_earlier; or fails with -EINPROGRESS if that is still being made, or -EEXIST if the requests differ. */
int store_begin_operation(struct store *store, const struct operation_record *operation,
                          const struct sandbox_record *sandbox, const struct idempotency *idempotency,
                          struct sandbox_record *ret_earlier, struct error *err);
/* `failure` is NULL for success. With `release_key`, the sandbox's idempotency key may be used anew. */
int store_finish_operation(struct store *store, const struct operation_record *operation,
                           const struct sandbox_record *sandbox, const char *failure, bool release_key,
                           struct error *err);

/* Fails the operations that a node left open, and returns its sandboxes, oldest first: not the deleted, nor those that
 * an open order has yet to create. As with the lists below, what was read is the caller's to free even on failure. */
int store_recover(struct store *store, const char *node, struct sandbox_record **ret, size_t *ret_count,
                  struct error *err);
/* That of a node's sandboxes and snapshots. Leaves *ret alone if it has none. */
int store_find_runtime(struct store *store, const char *node, char **ret, struct error *err);
/* Drops the operations, idempotency keys and deleted sandboxes that are older than that. */
int store_prune(struct store *store, int64_t before, struct error *err);

/* If the key is known, returns 1 and its order in *ret_earlier, or fails with -EEXIST if the requests differ. Else it
 * fails with `refusal` if that has a code; or stores the key, and the order unless that is there already. */
int store_place_order(struct store *store, const struct order_record *order, const struct idempotency *idempotency,
                      const struct error *refusal, struct order_record *ret_earlier, struct error *err);
int store_save_order(struct store *store, const struct order_record *order, bool synced, struct error *err);
/* Those of a node that have not finished, oldest first. */
int store_list_open_orders(struct store *store, const char *node, struct order_record **ret, size_t *ret_count,
                           struct error *err);
/* The one with that id, or the latest of that sandbox, in no particular order; either may be empty. Operations that are
 * part of no order count as orders of their own, with their kind as the verb and no result. */
int store_list_orders(struct store *store, const char *tenant, const char *id, const char *sandbox,
                      struct order_record **ret, size_t *ret_count, struct error *err);
/* Drops those that finished before that. */
int store_prune_orders(struct store *store, int64_t before, struct error *err);

/* A node's, oldest first. */
int store_list_snapshots(struct store *store, const char *node, struct stored_snapshot **ret, size_t *ret_count,
                         struct error *err);
int store_list_receipts(struct store *store, const char *node, char ***ret, struct error *err);
/* These four are synced. */
int store_set_copies(struct store *store, const char *snapshot, const char *manifest, const char *receipt,
                     struct error *err);
int store_delete_snapshots(struct store *store, char *const *ids, struct error *err);
/* It becomes a passing one. */
int store_disown_snapshot(struct store *store, const char *id, struct error *err);
/* Its snapshots become passing ones, and its entry goes. */
int store_delete_template(struct store *store, const char *tenant, const char *template_id, const char *name,
                          struct error *err);
/* Synced. */
int store_add_template_entry(struct store *store, const char *tenant, const char *name, const char *description,
                             int64_t time, struct error *err);
/* Adds each tenant's to an object, in the form of template/entry.h. */
int store_list_template_entries(struct store *store, json_t *entries, struct error *err);

/* Moves tags to a snapshot from the others of its template, or only takes them away if `gains` is false; -ENOENT if the
 * snapshot is gone. A build, unless it is NULL, is stored with that. Synced. */
int store_retag(struct store *store, const struct snapshot_record *snapshot, json_t *tags, bool gains,
                const struct build_record *build, struct error *err);

int store_save_build(struct store *store, const struct build_record *build, struct error *err);
int store_delete_build(struct store *store, const char *id, struct error *err);
/* A node's, oldest first. */
int store_list_builds(struct store *store, const char *node, struct build_record **ret, size_t *ret_count,
                      struct error *err);

int store_list_secrets(struct store *store, struct secret_record **ret, size_t *ret_count, struct error *err);
/* These two are synced, with the event that records them. A secret that is there must have the version before. */
int store_put_secret(struct store *store, const struct secret_record *secret, const struct secret_event *event,
                     struct error *err);
int store_delete_secret(struct store *store, const struct secret_event *event, struct error *err);
int store_add_secret_events(struct store *store, const struct secret_event *events, size_t count, struct error *err);
/* In no particular order. If `id` is empty, those of the last secret of that name that was deleted. */
int store_list_secret_events(struct store *store, const char *tenant, const char *id, const char *name,
                             struct secret_event **ret, size_t *ret_count, struct error *err);
