/* Tenants and keys. Every write is synced. */
#pragma once

#include "engine/store/store.h"
#include "engine/tenant/record.h"

struct roster_change {
    enum {
        ROSTER_ADD_TENANT,
        ROSTER_SET_QUOTAS,
        ROSTER_DELETE_TENANT,
        ROSTER_ADD_KEY,
        ROSTER_ROTATE_KEY,
        ROSTER_DELETE_KEY
    } verb;
    struct tenant_record tenant; /* The verb says which of these two counts. */
    struct key_record key;
};

/* The roster's arrays are the caller's to free, after success. */
int store_read_roster(struct store *store, struct roster *ret, struct error *err);
/* Fails with -EBUSY if a name is taken or the tenant owns something, and with -ENOENT if the thing is gone. */
int store_change_roster(struct store *store, const struct roster_change *change, struct roster *ret, struct error *err);
/* Stores a key's digest, hint and scopes in place of the tenant's key of that name. Creates the tenant. */
int store_put_key(struct store *store, const char *tenant_name, const struct key_record *key, struct error *err);
int store_find_tenant(struct store *store, const char *name, char ret_id[static ID_SIZE], struct error *err);
