/* What a handler gets. By then the router has checked the token and the idempotency key, read the body and checked its
 * shape, and found the sandbox.
 *
 * A request lives until it is answered, which must happen exactly once, even if the client has left. */
#pragma once

#include "native-api/native.h"
#include "native-api/shape.h"

struct request;

/* Answers, now or later; or fails, and the router answers as reply_error() would. */
typedef int handler(struct request *request, struct error *err);

enum route_flag {
    ROUTE_PUBLIC = 1 << 0,        /* It needs no token. */
    ROUTE_KEYED = 1 << 1,         /* It needs an Idempotency-Key. */
    ROUTE_REPLAYS = 1 << 2,       /* Its handler runs even if the sandbox is gone, since the key may be known. */
    ROUTE_BODY_OPTIONAL = 1 << 3, /* None counts as {}. */
    ROUTE_STRICT = 1 << 4,        /* A key that `fields` lacks is refused. */
    /* Errors are nested, and the router checks no token and leaves the body unread. */
    ROUTE_DATA_PLANE = 1 << 5,
    ROUTE_PLAIN_ERRORS = 1 << 6, /* They also have their message as "error". */
    /* In a cluster, it goes by the sandboxes of all nodes, by what tenants have on all, or by its own tenant's quota.
     */
    ROUTE_SURVEYS = 1 << 7,
    ROUTE_COUNTS = 1 << 8,
    ROUTE_GROWS = 1 << 9,
};

struct route {
    /* The method "*" is any, and "GET" also HEAD. In the pattern, "{id}" is a sandbox, any other "{name}" is the
     * request's `parameter`, and a final "{path}" is all the rest, with its slashes. */
    const char *method, *pattern;
    handler *handle;
    unsigned flags;
    const struct field *fields; /* NULL if the body is ignored. */
    int64_t body_max;           /* 0 for the usual 2 MiB. */
};

/* Each ends with a route without a method. */
extern const struct route login_routes[], discovery_routes[], operation_routes[], sandbox_routes[], verb_routes[];
extern const struct route snapshot_routes[], template_routes[], stats_routes[], network_routes[], port_routes[];
extern const struct route credential_routes[], session_routes[], process_routes[], data_plane_routes[], file_routes[];
extern const struct route build_routes[], warm_routes[], tenant_routes[], key_routes[], audit_routes[];
extern const struct route operator_routes[];
/* All of those, up to a NULL. */
extern const struct route *const route_tables[];

struct request {
    const struct native *native;
    struct engine *engine;
    const struct route *route;
    struct http_exchange *exchange; /* NULL once the client has left. */
    struct ticket *ticket;          /* Valid while that is. */
    char id[REQUEST_ID_SIZE];

    struct caller caller;
    char tenant[ID_SIZE];  /* The caller's. */
    char sandbox[ID_SIZE]; /* The one that the path names, or empty. */
    char *parameter;       /* Decoded; or NULL. */
    char *parent;          /* Of two parameters, the first, still escaped; or NULL. */
    char *rest;            /* What "{path}" matched, still escaped; or NULL. */
    char **query;
    json_t *body; /* An object, if the route has fields. */

    /* Of a keyed route. Both are digests: the key's with the method and the route, and the request's however its JSON
     * was spaced or ordered. */
    char key[DIGEST_SIZE], fingerprint[DIGEST_SIZE];

    /* The handler's own. `release`, if set, is called with `data` when the request is freed. */
    void *data;
    callback *release;

    /* The rest is for router.c, request.c and guest.c. */
    json_t *details;
    struct buf text;
    bool large; /* Its JSON is read and written off the loop. */
    bool on_data_plane, handled, answered;
    callback *on_progress, *on_leave, *on_abandon;
    void *abandon_data;
    struct error error;
    struct task farewell;
};

/* For the router. `progress` runs until the request is handled. */
struct request *request_new(const struct native *native, struct http_exchange *exchange, callback *progress);
/* As reply_error(), for one that was not made by that. */
void request_refuse_now(struct request *request, const struct error *err);
/* Runs `work` on a thread if the request is large, and then `done`. */
void request_offload(struct request *request, callback *work, callback *done, void *data);
/* The "code" that goes with an errno. */
const char *error_code_of(int code);

/* NULL if the path names none, or it has been deleted. Valid until the caller returns to the loop. */
const struct sandbox_record *request_sandbox(const struct request *request);
/* NULL if it has none, or the client has left. */
const char *request_header(const struct request *request, const char *name);
bool request_accepts_events(const struct request *request);
/* Makes the fingerprint depend on this text too. */
void request_fingerprint(struct request *request, const char *text);

/* For a reply that streams, or that should not wait for a client who has left. `on_progress` runs whenever there is
 * input or room for output, and `on_leave` once, when the reply has ended or the client has left; both with `data`,
 * and either may be NULL. This counts as the answer: the request is freed right after `on_leave`, and until then the
 * functions below may still be used to reply. It drops `body`. */
void request_follow(struct request *request, callback *on_progress, callback *on_leave);
/* `on_abandon`, which must answer, runs if the client leaves before the answer. NULL takes it back. */
void request_on_abandon(struct request *request, callback *on_abandon, void *data);
/* Gives the exchange to the caller, as for http_relay(), and frees the request. NULL if the client has left. */
struct http_exchange *request_surrender(struct request *request);

/* These answer. Do not touch the request afterwards, unless it is followed. */
void reply_json(struct request *request, int status, json_t *body); /* Takes the body. With NULL there is none. */
void reply_bytes(struct request *request, const char *type, const struct buf *body);
/* The errno picks the status and the code:
 *
 *     EINVAL 400   EDOM 422 (JSON of the wrong shape)   EACCES 401   EKEYREJECTED, EPERM 403   ENOENT 404
 *     EBUSY 409 conflict   EALREADY 409 conflict, retryable   EEXIST 409 idempotency_conflict
 *     ENOTSUP 412 failed_precondition (400 on the data plane)   EDQUOT 429 quota_exceeded   EMFILE 429 rate_limited
 *     ENOMEM, ENOSPC 503 capacity_unavailable   EAGAIN, ESHUTDOWN 503 service_unavailable
 *     on the data plane: ETIMEDOUT 503 not_ready   ECONNRESET 503 stream_unavailable   ECONNREFUSED 502 upstream_error
 *     any other 500 */
void reply_error(struct request *request, const struct error *err);
/* Answers 204, or with the error. */
struct completion then_no_content(struct request *request);

/* Adds to the "details" of the error that is about to be the answer. */
void request_detail(struct request *request, const char *key, const char *value);
/* Returns `result`, and if that is a failure, names the field in its details. */
int blame_field(struct request *request, const char *field, int result);
/* These fill in the error and its details, and return its errno. */
int refuse_field(struct request *request, const char *field, struct error *err, const char *format, ...) PRINTF(4, 5);
int refuse_missing_sandbox(const struct request *request, struct error *err);
int refuse_not_running(struct request *request, const struct sandbox_record *sandbox, struct error *err);
/* The details of that last one, as an object. */
json_t *not_running_details(const char *sandbox, const char *state);
