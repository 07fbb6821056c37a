/* Each trial under way has one call, which libcurl's multi interface drives. When a call ends, its `conclude` judges
 * the reply and may send the next. */
#include "server/bench_client.h"

#include <ctype.h>
#include <endian.h>
#include <sys/queue.h>
#include <time.h>

#include "common/encoding.h"
#include "common/json.h"
#include "engine/web.h"
#include "envd/protocol.h"

#define SANDBOX_TIMEOUT_SECONDS 120 /* Ends those that we cannot. */
#define REQUEST_TIMEOUT SECONDS(60) /* As the SDKs. */
#define REPLY_MAX ((size_t)MIB(1))
#define KILLS_AT_ONCE 16
#define CONNECTIONS_KEPT 4096L
#define FRAME_HEADER 5
#define FRAME_END 0x02

struct call;
typedef int conclusion(struct call *call, long status, struct error *err);

struct call {
    struct bench_client *client;
    struct trial *trial;
    const char *what;
    conclusion *conclude;
    CURL *curl;
    struct curl_slist *headers;
    struct buf reply;
    char failure[CURL_ERROR_SIZE];

    /* A command's. */
    char word[17]; /* What it must print. */
    struct buf output;
    size_t parsed;
    json_t *end, *last_frame;

    TAILQ_ENTRY(call) link;
};

struct bench_client {
    struct bench_target target;
    const volatile sig_atomic_t *stop;
    struct web *web;
    CURLM *multi;
    TAILQ_HEAD(, call) calls;
    size_t call_count;
};

double bench_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static size_t on_reply(char *data, size_t size, size_t count, void *context)
{
    struct call *call = context;
    if (call->reply.size + size * count > REPLY_MAX)
        return 0;
    buf_append(&call->reply, data, size * count);
    return size * count;
}

/* It goes out with call_send(). */
static struct call *call_new(struct bench_client *client, struct trial *trial, const char *what, conclusion *conclude)
{
    struct call *call = xzalloc(sizeof(*call));
    *call = (struct call){.client = client, .trial = trial, .what = what, .conclude = conclude};
    CURL *curl = call->curl = web_borrow(client->web);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, call);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_2TLS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)REQUEST_TIMEOUT);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, call->failure);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
    const char *authorities = getenv("SSL_CERT_FILE");
    if (!isempty(authorities))
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    return call;
}

static void call_set_body(struct call *call, const char *type, const struct buf *body)
{
    web_add_header(&call->headers, "Content-Type", type);
    curl_easy_setopt(call->curl, CURLOPT_POSTFIELDSIZE, (long)body->size);
    curl_easy_setopt(call->curl, CURLOPT_COPYPOSTFIELDS, buf_data(body));
}

static void call_send(struct call *call, const char *base, const char *path)
{
    cleanup_free char *url = xasprintf("%s%s", base, path);
    curl_easy_setopt(call->curl, CURLOPT_URL, url);
    curl_easy_setopt(call->curl, CURLOPT_HTTPHEADER, call->headers);
    if (curl_multi_add_handle(call->client->multi, call->curl) != CURLM_OK)
        abort(); /* It lacks memory. */
    TAILQ_INSERT_TAIL(&call->client->calls, call, link);
    call->client->call_count++;
}

static void call_send_to_api(struct call *call, const char *path)
{
    web_add_header(&call->headers, "X-API-Key", call->client->target.key);
    call_send(call, call->client->target.api_url, path);
}

static void call_free(struct call *call)
{
    struct bench_client *client = call->client;
    TAILQ_REMOVE(&client->calls, call, link);
    client->call_count--;
    curl_multi_remove_handle(client->multi, call->curl);
    web_return(client->web, call->curl);
    curl_slist_free_all(call->headers);
    buf_done(&call->reply);
    buf_done(&call->output);
    json_decref(call->end);
    json_decref(call->last_frame);
    free(call);
}

static int refusal(const struct call *call, long status, struct error *err)
{
    cleanup_json json_t *reply = json_loadb(buf_data(&call->reply), call->reply.size, 0, NULL);
    const char *message = json_get_string(reply, "message");
    return error_say(err, EIO, "status %ld%s%.300s", status, message ? ": " : "", message ?: "");
}

static void take_frame(struct call *call, bool last, const char *text, size_t size)
{
    cleanup_json json_t *message = json_loadb(text, size, 0, NULL);
    const json_t *event = json_object_get(message, "event");
    const char *output = json_get_string(json_object_get(event, "data"), "stdout");
    if (output && base64_decode(&call->output, output, strlen(output)) >= 0 && call->trial->output_came == 0 &&
        memmem(buf_data(&call->output), call->output.size, call->word, strlen(call->word)))
        call->trial->output_came = bench_clock();
    if (!call->end)
        call->end = json_incref(json_object_get(event, "end"));
    if (last && !call->last_frame)
        call->last_frame = TAKE(message);
}

static size_t on_frames(char *data, size_t size, size_t count, void *context)
{
    struct call *call = context;
    size_t taken = on_reply(data, size, count, call);
    for (uint32_t length; call->reply.size - call->parsed >= FRAME_HEADER; call->parsed += FRAME_HEADER + length) {
        const char *frame = buf_data(&call->reply) + call->parsed;
        memcpy(&length, frame + 1, sizeof(length));
        length = be32toh(length);
        if (length > call->reply.size - call->parsed - FRAME_HEADER)
            break;
        take_frame(call, frame[0] & FRAME_END, frame + FRAME_HEADER, length);
    }
    return taken;
}

static int conclude_command(struct call *call, long status, struct error *err)
{
    if (status != 200)
        return refusal(call, status, err);
    const json_t *failure = json_object_get(call->last_frame, "error");
    if (json_is_object(failure))
        return error_say(err, EIO, "%.300s", json_get_string(failure, "message") ?: "it was refused");
    if (!call->end || !call->last_frame)
        return error_say(err, EPROTO, "its stream has no proper end");
    json_int_t code = json_integer_value(json_object_get(call->end, "exitCode"));
    if (code != 0)
        return error_say(err, EIO, "it exited with status %lld", code);
    return call->trial->output_came == 0 ? error_say(err, EIO, "its output is not what it was told to print") : 0;
}

static void run_command(struct bench_client *client, struct trial *trial, const char *base, const char *token)
{
    struct call *call = call_new(client, trial, "command", conclude_command);
    curl_easy_setopt(call->curl, CURLOPT_WRITEFUNCTION, on_frames);

    cleanup_json json_t *message =
        json_pack("{s:{s:s, s:[s, s, s+]}, s:b}", "process", "cmd", "/bin/bash", "args", "-l", "-c", "echo ",
                  hex_random(call->word, sizeof(call->word)), "stdin", false);
    cleanup_buf struct buf frame = {0};
    buf_append(&frame, (char[FRAME_HEADER]){0}, FRAME_HEADER);
    json_write(&frame, message);
    memcpy(buf_data(&frame) + 1, &(uint32_t){htobe32((uint32_t)(frame.size - FRAME_HEADER))}, sizeof(uint32_t));
    call_set_body(call, "application/connect+json", &frame);

    cleanup_free char *port = xasprintf("%d", ENVD_PORT);
    web_add_header(&call->headers, "Connect-Protocol-Version", "1");
    web_add_header(&call->headers, "E2b-Sandbox-Id", trial->id);
    web_add_header(&call->headers, "E2b-Sandbox-Port", port);
    if (!isempty(token))
        web_add_header(&call->headers, "X-Access-Token", token);
    call_send(call, base, "/process.Process/Start");
}

/* Whether it can be part of a URL, and change nothing of the rest. */
static bool is_name(const char *text, const char *punctuation)
{
    if (isempty(text))
        return false;
    while (*text && (isalnum((unsigned char)*text) || strchr(punctuation, *text)))
        text++;
    return !*text;
}

static int conclude_create(struct call *call, long status, struct error *err)
{
    const struct bench_target *target = &call->client->target;
    struct trial *trial = call->trial;
    double now = bench_clock();
    if (status != 201)
        return refusal(call, status, err);
    cleanup_json json_t *reply = json_loadb(buf_data(&call->reply), call->reply.size, 0, NULL);
    const char *id = json_get_string(reply, "sandboxID"), *token = json_get_string(reply, "envdAccessToken");
    if (!is_name(id, "-_") || strlen(id) >= sizeof(trial->id))
        return error_say(err, EPROTO, "the reply has no valid sandboxID");
    TEXT_COPY(trial->id, id);
    if (token && !web_word_valid(token))
        return error_say(err, EPROTO, "the reply's envdAccessToken is not valid");

    const char *domain = json_get_string(reply, "domain");
    domain = isempty(domain) ? target->domain : domain;
    if (!target->sandbox_url && !is_name(domain, "-.:"))
        return error_say(err, EPROTO, "the reply does not say where the sandbox is: set E2B_DOMAIN or --sandbox-url");
    cleanup_free char *base = xstrdup(target->sandbox_url) ?: xasprintf("https://%d-%s.%s", ENVD_PORT, id, domain);
    trial->created = now;
    run_command(call->client, trial, base, token);
    return 0;
}

static void create(struct bench_client *client, struct trial *trial)
{
    if (*client->stop)
        return;
    struct call *call = call_new(client, trial, "create", conclude_create);
    cleanup_json json_t *request =
        json_pack("{s:o, s:i, s:b, s:{s:s}}", "templateID", json_text(client->target.template), "timeout",
                  SANDBOX_TIMEOUT_SECONDS, "secure", true, "metadata", "made_by", "alcove bench");
    cleanup_buf struct buf body = {0};
    json_write(&body, request);
    call_set_body(call, "application/json", &body);
    trial->began = bench_clock();
    call_send_to_api(call, "/sandboxes");
}

static int conclude_kill(struct call *call, long status, struct error *err)
{
    if (status != 204 && status != 404) /* Its timeout may have come first. */
        return refusal(call, status, err);
    call->trial->id[0] = '\0';
    return 0;
}

static void kill_sandbox(struct bench_client *client, struct trial *trial)
{
    if (isempty(trial->id))
        return;
    struct call *call = call_new(client, trial, "kill", conclude_kill);
    cleanup_free char *path = xasprintf("/sandboxes/%s", trial->id);
    curl_easy_setopt(call->curl, CURLOPT_CUSTOMREQUEST, "DELETE");
    call_send_to_api(call, path);
}

static void finish(CURL *curl, CURLcode result)
{
    struct call *call;
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_PRIVATE, &call);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    struct error *err = &call->trial->error;
    int r = result == CURLE_OK
                ? call->conclude(call, status, err)
                : error_say(err, EIO, "%s", isempty(call->failure) ? curl_easy_strerror(result) : call->failure);
    if (r < 0)
        error_prepend(err, "%s", call->what);
    call_free(call);
}

static void drop_commands(struct bench_client *client)
{
    for (struct call *call = TAILQ_FIRST(&client->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->conclude == conclude_command)
            call_free(call);
    }
}

/* Returns whether a call has ended. */
static bool advance(struct bench_client *client)
{
    int unused;
    bool ended = false;
    curl_multi_perform(client->multi, &unused);
    for (const CURLMsg *news; (news = curl_multi_info_read(client->multi, &unused)); ended = true)
        finish(news->easy_handle, news->data.result);
    if (*client->stop)
        drop_commands(client);
    return ended;
}

static void drive(struct bench_client *client, struct trial *trials, size_t count, size_t width,
                  void (*begin)(struct bench_client *client, struct trial *trial))
{
    for (size_t next = 0; next < count || client->call_count > 0;) {
        while (next < count && client->call_count < width)
            begin(client, &trials[next++]);
        if (!advance(client) && client->call_count > 0)
            curl_multi_poll(client->multi, NULL, 0, SECONDS(1), NULL);
    }
}

void bench_client_start(struct bench_client *client, struct trial *trials, size_t count, size_t width)
{
    drive(client, trials, count, width, create);
}

void bench_client_kill(struct bench_client *client, struct trial *trials, size_t count)
{
    drive(client, trials, count, KILLS_AT_ONCE, kill_sandbox);
}

int bench_client_open(const struct bench_target *target, const volatile sig_atomic_t *stop, struct bench_client **ret,
                      struct error *err)
{
    struct web *web;
    int r = web_open(&web, err);
    if (r < 0)
        return r;
    struct bench_client *client = xzalloc(sizeof(*client));
    *client = (struct bench_client){.target = *target, .stop = stop, .web = web, .multi = curl_multi_init()};
    if (!client->multi)
        abort();
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
    TAILQ_INIT(&client->calls);
    *ret = client;
    return 0;
}

void bench_client_close(struct bench_client *client)
{
    if (!client)
        return;
    curl_multi_cleanup(client->multi);
    web_close(client->web);
    free(client);
}
