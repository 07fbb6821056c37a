/* Tenants, their keys and their quotas. Loop thread only. What it hands out is valid until the caller returns to the
 * loop. */
#pragma once

#include "common/loop.h"
#include "engine/runtime.h"
#include "engine/tenant/claim.h"
#include "engine/tenant/record.h"

/* With it, an admin's request is made on behalf of the tenant that it names. */
#define TENANT_HEADER "X-Alcove-Tenant"
#define KEY_TEXT_SIZE 45

struct engine;

extern const char *const scope_names[SCOPE_COUNT + 1], *const quota_names[QUOTA_COUNT + 1];

/* Whoever has shown a key, or a token for one. */
struct caller {
    char tenant[ID_SIZE]; /* On whose things it acts. */
    bool acting;          /* It has named that tenant. */
    char key[ID_SIZE], digest[DIGEST_SIZE];
    int64_t scopes;
    int64_t expires_at; /* Of what it has shown; or 0. */
};

/* `token` may be NULL, and so may `tenant`, which is a name. Fails with -EACCES for a bad token, and with
 * -EKEYREJECTED if it may not act for that tenant. After the latter, *ret says who has tried. */
int caller_identify(const struct engine *engine, const char *token, const char *tenant, struct caller *ret,
                    struct error *err);
/* That of the key in the data directory. */
struct caller caller_initial(const struct engine *engine);
/* The same, for one who knows the operator's password. Fails with -EACCES, or with -ENOENT if there is none. */
int caller_by_password(const struct engine *engine, const char *password, struct caller *ret);
/* Fails with -EKEYREJECTED unless it has that scope, or one that includes it. */
int caller_check(const struct caller *caller, enum scope scope, struct error *err);
static inline bool caller_may(const struct caller *caller, enum scope scope)
{
    return caller_check(caller, scope, NULL) >= 0;
}
/* Counts a request against its tenant's rate. Fails with -EMFILE. */
int caller_spend(struct engine *engine, const struct caller *caller, struct error *err);
/* False once what it has shown has been revoked or replaced. */
bool caller_stands(const struct engine *engine, const struct caller *caller);
/* A token that stands for its key until `expiry`. The server stores none. */
char *caller_login_token(const struct engine *engine, const struct caller *caller, int64_t expiry);

const struct roster *tenants_roster(const struct engine *engine);
const struct tenant_record *tenant_find(const struct engine *engine, const char *id);
const struct tenant_record *tenant_find_named(const struct engine *engine, const char *name);
const struct key_record *key_find(const struct engine *engine, const char *id);
/* The task is queued whenever a key may have stopped working. */
void tenants_on_change(struct engine *engine, struct task *task);

/* An array in the order of the roster's tenants, to free. In a cluster it is as of the latest survey, and the second
 * gives this node's share. */
struct holdings *tenants_usage(const struct engine *engine);
struct holdings *tenants_usage_here(const struct engine *engine);

/* Changes are synced, and in force before they call back. EBUSY: the name is taken, or the thing is in use. */
struct tenants_completion {
    /* `id` is that of the tenant or the key. `secret` is a new key itself, which is kept nowhere; or NULL. */
    void (*run)(void *data, const struct error *error, const char *id, const char *secret);
    void *data;
};

/* Each fails at once with -EINVAL, or with -EKEYREJECTED for more than the caller has itself. */
int tenant_create(struct engine *engine, const char *name, const int64_t quotas[static QUOTA_COUNT],
                  struct tenants_completion completion, struct error *err);
void tenant_set_quotas(struct engine *engine, const struct tenant_record *tenant,
                       const int64_t quotas[static QUOTA_COUNT], struct tenants_completion completion);
/* With its keys. It must own nothing else. */
int tenant_delete(struct engine *engine, const struct tenant_record *tenant, struct tenants_completion completion,
                  struct error *err);

struct key_request {
    const char *tenant, *name;
    int64_t scopes, expires_at;
};

int key_create(struct engine *engine, const struct caller *caller, const struct key_request *request,
               struct tenants_completion completion, struct error *err);
/* Gives it a new secret. The old one works for `grace` more. An `expires_at` of 0 leaves that as it is. */
int key_rotate(struct engine *engine, const struct caller *caller, const struct key_record *key, int64_t grace,
               int64_t expires_at, struct tenants_completion completion, struct error *err);
int key_revoke(struct engine *engine, const struct caller *caller, const struct key_record *key,
               struct tenants_completion completion, struct error *err);
