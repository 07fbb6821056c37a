/* A blocking client of a running server's two APIs. */
#pragma once

#include "engine/web.h"
#include "server/cli/cli.h"
#include "server/cli/progress.h"

struct client {
    char *url, *key;
    char *authorities;         /* A file of them, or NULL for the host's. */
    struct curl_slist *detour; /* For CURLOPT_CONNECT_TO, or NULL. */
    const char *tenant;        /* NULL for the key's own. */
    char *node;                /* For NODE_HEADER, or NULL. */
    bool direct;               /* Past any proxy that the environment names. */
    int64_t timeout;           /* For each request; 0 for none. */
    struct progress *progress; /* While it is set, requests keep that line alive. */
    struct web *web;
};

/* One request. A reply that is a refusal goes to no `sink`, and becomes the error. */
struct transfer {
    const char *method, *path;
    const char *token;          /* In place of the key: a session's. */
    const char *const *headers; /* Whole lines, up to a NULL. */

    const json_t *json; /* The body is this, or what `source` gives until it returns 0, or none. */
    ssize_t (*source)(void *data, char *bytes, size_t size, struct error *err);
    int64_t source_size; /* -1 if it is not known. */

    int (*sink)(void *data, const char *bytes, size_t size, struct error *err); /* Returns 1 if it has had enough. */
    void *data;
    json_t **reply;    /* Without a sink: gets the body, or NULL if there is none. May be NULL. */
    char **next_token; /* Gets E2B's header of that name, if it comes. May be NULL. */
};

/* The server is that of --url, or of --data-dir or --config, or of E2B_API_URL, or of the default data directory. */
int client_open(struct cli *cli, struct client **ret, struct error *err);
void client_close(struct client *client);
/* NULL if that is a data directory's. */
const char *client_given_url(const struct cli *cli);

/* A refusal fails with the server's words, and with ENOENT for 404, EBUSY for 409, EACCES for 401 and 403, or EIO. */
int client_transfer(struct client *client, const struct transfer *transfer, struct error *err);
/* `body` and `ret` may be NULL. */
int client_call(struct client *client, const char *method, const char *path, const json_t *body, json_t **ret,
                struct error *err);
/* Follows the pages of either API's list, and returns one array of at most `limit` items, or with 0 of all. */
int client_list(struct client *client, const char *path, size_t limit, json_t **ret, struct error *err);
/* Fails with -ENOTSUP if the server is in no cluster. */
int client_list_nodes(struct client *client, json_t **ret, struct error *err);
/* Begins a native operation, shows `label` as progress until it ends, and returns its result. */
int client_operate(struct client *client, const char *label, const char *method, const char *path, const json_t *body,
                   json_t **ret, struct error *err);
/* A connection to the server, for curl_easy_send() and curl_easy_recv(). The caller cleans it up. */
int client_connect(struct client *client, CURL **ret, struct error *err);
/* A sink that writes to the descriptor that `data` points to. */
int client_sink_fd(void *data, const char *bytes, size_t size, struct error *err);

/* Joins the three, and escapes the one in the middle. */
char *path_with(const char *before, const char *name, const char *after);
/* Adds to a path's query, unless the value is NULL. */
void path_add_query(char **path, const char *name, const char *value);
