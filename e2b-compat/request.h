/* What a handler of the control plane gets. The router has checked the key, and parsed the query and the body. */
#pragma once

#include "e2b-compat/e2b.h"

#define KEY_SET_PATH "/.well-known/jwks.json"

struct request {
    const struct e2b *e2b;
    struct call *call;
    const char *tenant;
    const struct caller *caller;
    char **query;
    json_t *body;
    const char *id;                       /* The rest of the path from its "{id}" on, still escaped. */
    const struct sandbox_record *sandbox; /* The one that it names. */
};

/* Answers the call, now or later; or fails, and the router answers with the status that fits the errno. */
typedef int handler(const struct request *request, struct error *err);

handler handle_create, handle_create_v2;
handler handle_get, handle_kill, handle_connect, handle_connect_v2, handle_timeout, handle_refresh;
handler handle_pause, handle_resume, handle_retention, handle_network;
handler handle_fork, handle_snapshot, handle_list_snapshots, handle_delete_template;
handler handle_list, handle_list_v2;
handler handle_metrics, handle_latest_metrics, handle_logs, handle_logs_v2;
handler handle_create_secret, handle_list_secrets, handle_get_secret, handle_update_secret, handle_delete_secret;
handler handle_secret_audit, handle_key_set, handle_issuer;

/* A call that waits for an operation. Whoever answers it frees this. */
struct waiting {
    const struct e2b *e2b;
    struct call *call;
    int status; /* On success. */
};

struct waiting *waiting_new(const struct request *request, int status);
/* In seconds. */
int64_t longest_timeout(const struct request *request);

/* Its "code" is the status that fits the errno. */
json_t *render_error(const struct error *err);
void e2b_reply_error(struct call *call, const struct error *err);
int sandbox_not_found(const char *id, struct error *err);

/* Leaves *ret alone if there is no Idempotency-Key. Else it points into the request, and at `fingerprint`, which is of
 * the body however that was spaced or ordered. */
int read_idempotency_key(const struct request *request, struct idempotency *ret, char fingerprint[static DIGEST_SIZE],
                         struct error *err);

/* All values of a parameter, joined by commas, for the caller to free. NULL if it has none. */
char *query_join(const struct request *request, const char *name);

/* Like json_read_int(), for a query parameter. */
int query_read_int(const struct request *request, const char *name, int64_t min, int64_t max, int64_t *ret,
                   struct error *err);
/* Sets *ret to the value's index among `choices`, which end with NULL. */
int query_read_choice(const struct request *request, const char *name, const char *const *choices, int *ret,
                      struct error *err);
