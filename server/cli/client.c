#include "server/cli/client.h"

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/cluster/bearing.h"
#include "engine/datadir.h"
#include "engine/tenant/tenants.h"
#include "server/environment.h"
#include "server/presence.h"
#include "server/site.h"

#define CONNECT_TIMEOUT SECONDS(30)
#define REPLY_MAX ((size_t)MIB(256))
#define PAGE_SIZE_MAX 100
#define NEXT_TOKEN "X-Next-Token:"
#define RETRY_INTERVAL 200
#define THROTTLE_PATIENCE SECONDS(5)

static int find_local(struct client *client, const char *data_dir, struct error *err)
{
    cleanup_strv char **variables = NULL;
    int r = environment_read(data_dir, &variables, err);
    if (r == -EACCES)
        return error_advise(err, r, "Or set E2B_API_URL and E2B_API_KEY");
    cleanup_free char *listener = NULL;
    if (r >= 0)
        r = presence_find(data_dir, &listener, err);
    if (r < 0)
        return r;
    /* Over TLS the public name stays, since the certificate is for that. */
    const char *secure = startswith(listener, "https://");
    cleanup_free char *detour = secure ? xasprintf("::%s", secure) : NULL;
    client->detour = detour ? curl_slist_append(NULL, detour) : NULL;
    client->url = xstrdup(listener && !secure ? listener : query_get(variables, "E2B_API_URL"));
    client->key = xstrdup(query_get(variables, "E2B_API_KEY"));
    client->authorities = xstrdup(query_get(variables, "SSL_CERT_FILE"));
    client->direct = true;
    return 0;
}

static int find_remote(struct cli *cli, struct client *client, const char *url, struct error *err)
{
    client->url = web_endpoint(url);
    client->key = xstrdup(getenv("E2B_API_KEY"));
    if (!client->url)
        return cli_misuse(cli, err, "the server's URL must begin with http:// or https://, and have no user or query");
    if (isempty(client->key) || !web_word_valid(client->key))
        return cli_misuse(cli, err, "set E2B_API_KEY to a key of %s", client->url);
    struct site site;
    client->direct = site_parse(client->url, &site, NULL) >= 0 && site_is_local(&site);
    return 0;
}

static const char *local_option(const struct cli *cli)
{
    return cli_option(cli, "data-dir") ? "data-dir" : cli_option(cli, "config") ? "config" : NULL;
}

const char *client_given_url(const struct cli *cli)
{
    const char *url = cli_option(cli, "url") ?: local_option(cli) ? NULL : getenv("E2B_API_URL");
    return isempty(url) ? NULL : url;
}

/* The address and the key always come from the same place, so a data directory's key goes only to its own server. */
static int find_server(struct cli *cli, struct client *client, struct error *err)
{
    const char *url = client_given_url(cli);
    if (url && local_option(cli))
        return cli_misuse(cli, err, "--url names one server and --%s another", local_option(cli));
    return url ? find_remote(cli, client, url, err) : find_local(client, cli->config.engine.data_dir, err);
}

int client_list_nodes(struct client *client, json_t **ret, struct error *err)
{
    cleanup_json json_t *reply = NULL;
    int r = client_call(client, "GET", "/admin/api/v1/nodes", NULL, &reply, err);
    if (r < 0)
        return r;
    if (json_array_size(json_object_get(reply, "nodes")) == 0)
        return error_say(err, ENOTSUP, "the server is in no cluster, and so has no nodes");
    *ret = json_incref(json_object_get(reply, "nodes"));
    return 0;
}

/* One host would ignore the header, and drain itself in another's place. */
static int choose_node(struct cli *cli, struct client *client, struct error *err)
{
    const char *name = cli_option(cli, "node");
    cleanup_json json_t *nodes = NULL;
    if (name && (isempty(name) || !web_word_valid(name)))
        return cli_misuse(cli, err, "'%.64s' cannot be a node's name", name);
    int r = name ? client_list_nodes(client, &nodes, err) : 0;
    client->node = name || client_given_url(cli) ? xstrdup(name) : datadir_find_node(cli->config.engine.data_dir);
    return r;
}

int client_open(struct cli *cli, struct client **ret, struct error *err)
{
    struct client *client = xzalloc(sizeof(*client));
    client->tenant = cli_option(cli, "tenant");
    int r = client->tenant && !web_word_valid(client->tenant)
                ? cli_misuse(cli, err, "'%.64s' cannot be a tenant's name", client->tenant)
                : find_server(cli, client, err);
    if (r >= 0)
        r = web_open(&client->web, err);
    if (!client->authorities && !isempty(getenv("SSL_CERT_FILE")))
        client->authorities = xstrdup(getenv("SSL_CERT_FILE"));
    if (r >= 0 && cli->command && (cli->command->flags & COMMAND_NODE))
        r = choose_node(cli, client, err);
    if (r < 0) {
        client_close(client);
        return r;
    }
    *ret = client;
    return 0;
}

void client_close(struct client *client)
{
    if (!client)
        return;
    web_close(client->web);
    free(client->url);
    free(client->key);
    free(client->node);
    free(client->authorities);
    curl_slist_free_all(client->detour);
    free(client);
}

struct exchange {
    const struct transfer *transfer;
    CURL *curl;
    struct buf text;
    int result; /* Of the source or the sink. */
    struct error *err;
};

static long status_of(const struct exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_reply(char *bytes, size_t one, size_t size, void *data)
{
    struct exchange *exchange = data;
    const struct transfer *transfer = exchange->transfer;
    if (transfer->sink && status_of(exchange) < 300)
        exchange->result = transfer->sink(transfer->data, bytes, size, exchange->err);
    else if (exchange->text.size + size > REPLY_MAX)
        exchange->result = error_say(exchange->err, EMSGSIZE, "the server's reply is too large");
    else
        buf_append(&exchange->text, bytes, size);
    return exchange->result == 0 ? size : 0;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *next_token)
{
    cleanup_free char *line = xstrndup(bytes, size);
    if (!*(char **)next_token && strncasecmp(line, NEXT_TOKEN, strlen(NEXT_TOKEN)) == 0)
        *(char **)next_token = xstrdup(strtok(line + strlen(NEXT_TOKEN), " \r\n"));
    return size;
}

static size_t on_room(char *bytes, size_t one, size_t size, void *data)
{
    struct exchange *exchange = data;
    ssize_t got = exchange->transfer->source(exchange->transfer->data, bytes, size, exchange->err);
    if (got >= 0)
        return (size_t)got;
    exchange->result = (int)got;
    return CURL_READFUNC_ABORT;
}

static int on_tick(void *progress, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up)
{
    progress_add(progress, 0);
    return 0;
}

static struct curl_slist *headers_of(const struct client *client, const struct transfer *transfer)
{
    struct curl_slist *headers = NULL;
    if (transfer->token || native_owns(transfer->path) || startswith(transfer->path, "/admin/")) {
        cleanup_free char *bearer = xasprintf("Bearer %s", transfer->token ?: client->key);
        char once[33];
        web_add_header(&headers, "Authorization", bearer);
        if (!streq(transfer->method, "GET"))
            web_add_header(&headers, "Idempotency-Key", hex_random(once, sizeof(once)));
    } else {
        web_add_header(&headers, "X-API-Key", client->key);
    }
    if (client->tenant && !transfer->token)
        web_add_header(&headers, TENANT_HEADER, client->tenant);
    if (client->node)
        web_add_header(&headers, NODE_HEADER, client->node);
    if (!transfer->source)
        web_add_header(&headers, "Content-Type", transfer->json ? "application/json" : "");
    for (const char *const *line = transfer->headers; line && *line; line++)
        headers = curl_slist_append(headers, *line);
    return headers;
}

static int refusal_of(long status, const json_t *reply, struct error *err)
{
    int code = status == 404 ? ENOENT : status == 409 ? EBUSY : status == 401 || status == 403 ? EACCES : EIO;
    const char *message =
        json_get_string(reply, "message") ?: json_get_string(json_object_get(reply, "error"), "message");
    return message ? error_say(err, code, "%s", message)
                   : error_say(err, code, "the server answered with status %ld", status);
}

static int explain(const struct client *client, CURLcode code, bool answered, struct error *err)
{
    if (code == CURLE_COULDNT_CONNECT)
        return error_say(err, ECONNREFUSED, "cannot reach the server at %s. Is 'alcove serve' running?", client->url);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return error_say(
            err, EPROTO,
            "the certificate of %s is not trusted: name its authority in SSL_CERT_FILE, as 'alcove env --remote' does",
            client->url);
    return error_say(err, ECONNRESET, "%s the server at %s: %s", answered ? "lost" : "no answer from", client->url,
                     curl_easy_strerror(code));
}

static int conclude(const struct client *client, struct exchange *exchange, CURLcode code, struct error *err)
{
    if (exchange->result != 0)
        return MIN(exchange->result, 0);
    long status = status_of(exchange);
    cleanup_json json_t *reply = json_loadb(buf_data(&exchange->text), exchange->text.size, JSON_ALLOW_NUL, NULL);
    if (status >= 300)
        return refusal_of(status, reply, err);
    if (code != CURLE_OK)
        return explain(client, code, status != 0, err);
    if (exchange->transfer->reply && !reply && exchange->text.size > 0)
        return error_say(err, EPROTO, "%s does not answer as alcove does", client->url);
    if (exchange->transfer->reply)
        *exchange->transfer->reply = TAKE(reply);
    return 0;
}

static CURL *aim(struct client *client, const char *path)
{
    CURL *curl = web_borrow(client->web);
    cleanup_free char *url = xasprintf("%s%s", client->url, path);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)client->timeout);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, client->detour);
    if (client->direct)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (client->authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->authorities);
    return curl;
}

int client_connect(struct client *client, CURL **ret, struct error *err)
{
    CURL *curl = aim(client, "/");
    curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    CURLcode code = curl_easy_perform(curl);
    if (code != CURLE_OK) {
        curl_easy_cleanup(curl);
        return explain(client, code, false, err);
    }
    *ret = curl;
    return 0;
}

/* A command takes several requests, which a tenant's rate may not allow at once. One that it refused did nothing. */
static CURLcode perform(const struct client *client, struct exchange *exchange)
{
    for (int64_t deadline = clock_monotonic() + (client->timeout ?: THROTTLE_PATIENCE);;) {
        CURLcode code = curl_easy_perform(exchange->curl);
        curl_off_t wait = 0;
        curl_easy_getinfo(exchange->curl, CURLINFO_RETRY_AFTER, &wait);
        if (code != CURLE_OK || status_of(exchange) != 429 || exchange->transfer->source || wait < 1 ||
            wait > clock_left(deadline) / SECONDS(1))
            return code;
        clock_sleep(SECONDS(wait));
        buf_clear(&exchange->text);
    }
}

int client_transfer(struct client *client, const struct transfer *transfer, struct error *err)
{
    CURL *curl = aim(client, transfer->path);
    struct exchange exchange = {.transfer = transfer, .curl = curl, .err = err};
    cleanup_free char *body = transfer->json ? json_dumps(transfer->json, JSON_COMPACT) : NULL;
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = headers_of(client, transfer);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, transfer->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
    if (transfer->next_token) {
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer->next_token);
    }
    if (client->progress) {
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client->progress);
    }
    if (transfer->source) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)transfer->source_size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_room);
        curl_easy_setopt(curl, CURLOPT_READDATA, &exchange);
    } else if (body || streq(transfer->method, "POST")) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body ?: "");
    }
    int r = conclude(client, &exchange, perform(client, &exchange), err);
    web_return(client->web, curl);
    buf_done(&exchange.text);
    return r;
}

int client_call(struct client *client, const char *method, const char *path, const json_t *body, json_t **ret,
                struct error *err)
{
    return client_transfer(client, &(struct transfer){.method = method, .path = path, .json = body, .reply = ret}, err);
}

int client_list(struct client *client, const char *path, size_t limit, json_t **ret, struct error *err)
{
    cleanup_json json_t *items = json_array();
    cleanup_free char *cursor = NULL;
    do {
        size_t wanted = limit ? MIN(limit - json_array_size(items), PAGE_SIZE_MAX) : PAGE_SIZE_MAX;
        cleanup_free char *next = xasprintf("%s%climit=%zu", path, strchr(path, '?') ? '&' : '?', wanted);
        path_add_query(&next, native_owns(path) ? "cursor" : "nextToken", cursor);
        free(TAKE(cursor));
        cleanup_json json_t *page = NULL;
        int r = client_transfer(
            client, &(struct transfer){.method = "GET", .path = next, .reply = &page, .next_token = &cursor}, err);
        if (r < 0)
            return r;
        if (json_array_extend(items, json_object_get(page, "data") ?: json_object_get(page, "events") ?: page) < 0)
            return error_say(err, EPROTO, "%s does not answer as alcove does", client->url);
        cursor = cursor ?: xstrdup(json_get_string(page, "next_cursor"));
    } while (cursor && (!limit || json_array_size(items) < limit));
    *ret = TAKE(items);
    return 0;
}

static bool is_finished(const json_t *operation)
{
    return json_get_string(operation, "completed_at");
}

/* Its events end when it does. */
static int await_operation(struct client *client, const char *id, json_t **operation, struct error *err)
{
    cleanup_free char *path = path_with("/v1/operations/", id, ""), *events = xasprintf("%s/events", path);
    struct transfer follow = {
        .method = "GET", .path = events, .headers = (const char *[]){"Accept: text/event-stream", NULL}};
    int r = 0;
    for (int64_t delay = 0; r >= 0 && !is_finished(*operation); delay = RETRY_INTERVAL) {
        clock_sleep(delay);
        json_decref(TAKE(*operation));
        r = client_transfer(client, &follow, err);
        if (r >= 0)
            r = client_call(client, "GET", path, NULL, operation, err);
    }
    return r < 0 ? error_advise(err, r, "The server has accepted the change, and may yet make it") : 0;
}

int client_operate(struct client *client, const char *label, const char *method, const char *path, const json_t *body,
                   json_t **ret, struct error *err)
{
    cleanup_progress struct progress progress = progress_begin(label, 0);
    client->progress = &progress;
    cleanup_json json_t *accepted = NULL;
    int r = client_call(client, method, path, body, &accepted, err);
    cleanup_json json_t *operation = json_incref(json_object_get(accepted, "operation"));
    if (r >= 0)
        r = await_operation(client, json_get_string(accepted, "operation_id"), &operation, err);
    client->progress = NULL;
    if (r < 0)
        return r;
    if (!streq(json_get_string(operation, "state"), "succeeded"))
        return error_say(err, EIO, "%s", json_get_string(operation, "progress_message") ?: "the operation failed");
    *ret = json_incref(json_object_get(operation, "result"));
    return 0;
}

int client_sink_fd(void *data, const char *bytes, size_t size, struct error *err)
{
    int r = write_all(*(int *)data, bytes, size);
    return r < 0 ? error_set(err, r, "write the output") : 0;
}

char *path_with(const char *before, const char *name, const char *after)
{
    cleanup_buf struct buf path = {0};
    buf_puts(&path, before);
    url_encode(&path, name ?: "");
    buf_puts(&path, after);
    return buf_take_string(&path);
}

void path_add_query(char **path, const char *name, const char *value)
{
    if (!value)
        return;
    cleanup_free char *old = *path, *before = xasprintf("%s%c%s=", old, strchr(old, '?') ? '&' : '?', name);
    *path = path_with(before, value, "");
}
