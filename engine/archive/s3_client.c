#include "engine/archive/s3_client.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/evp.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "engine/id.h"
#include "engine/web.h"

#define DOCUMENT_MAX MIB(8) /* Of a listing or an error. */
#define FIRST_PAUSE 200
#define SLOW_BYTES_PER_SECOND 1024L

struct patience {
    int attempts, timeouts;        /* How many may fail, and how many of those by taking too long. */
    long connect_timeout, timeout; /* Of each attempt. */
    long slow_seconds;             /* How long next to nothing may move. */
    /* Once a request has given up on a stall, its like fail at once for this long. Or each of the operations that have
     * queued for its worker would sit out the stall in turn, and hold up those that need no storage. */
    int64_t respite;
};

static const struct patience patiences[S3_PATIENCE_COUNT] = {
    [S3_PATIENT] = {5, 5, SECONDS(10), SECONDS(3600), 60, 0},
    [S3_AWAITED] = {5, 2, SECONDS(8), SECONDS(300), 8, SECONDS(2)},
    [S3_HASTY] = {2, 2, SECONDS(3), SECONDS(4), 4, SECONDS(2)},
};

struct s3_client {
    struct backend *backend;
    char *bucket_url, *region, *key_id, *secret;
    struct web *web;
    _Atomic int64_t respite_ends[S3_PATIENCE_COUNT];
};

/* One attempt. */
struct transfer {
    struct s3_client *client;
    const struct s3_request *request;
    struct s3_reply *reply;
    char problem[CURL_ERROR_SIZE];
    bool timed_out;
};

char *s3_xml_next(const char **xml, const char *name)
{
    cleanup_free char *opening = xasprintf("<%s>", name), *closing = xasprintf("</%s>", name);
    const char *start = strstr(*xml, opening), *end = start ? strstr(start, closing) : NULL;
    if (!end)
        return NULL;
    start += strlen(opening);
    *xml = end + strlen(closing);
    return xstrndup(start, (size_t)(end - start));
}

char *s3_xml_text(const char *xml, const char *name)
{
    static const struct {
        const char *entity;
        char character;
    } entities[] = {{"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},  {"&quot;", '"'},
                    {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}};

    char *text = s3_xml_next(&xml, name), *to = text;
    if (!text)
        return NULL;
    for (const char *from = text; *from;) {
        size_t i = 0;
        while (i < ARRAY_SIZE(entities) && !startswith(from, entities[i].entity))
            i++;
        if (i < ARRAY_SIZE(entities)) {
            from += strlen(entities[i].entity);
            *to++ = entities[i].character;
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
    return text;
}

static char *make_printable(char *text)
{
    for (char *c = text; c && *c; c++)
        if (!isprint((unsigned char)*c))
            *c = '?';
    return text;
}

int s3_client_open(const struct archive_options *options, struct backend *backend, struct s3_client **ret,
                   struct error *err)
{
    const char *region = isempty(options->region) ? "us-east-1" : options->region;
    cleanup_free char *endpoint = web_endpoint(options->endpoint);
    if (!endpoint)
        return error_say(err, EINVAL, "the S3 endpoint must be an http:// or https:// URL with no user or query");
    if (!backend_word_valid(options->bucket) || !backend_word_valid(region))
        return error_say(err, EINVAL, "the S3 bucket and region may hold only letters, digits and \"._-\"");
    if (isempty(options->access_key_id) || isempty(options->secret_access_key))
        return error_say(err, EINVAL, "S3 needs an access key id and a secret access key");
    if (!web_word_valid(options->access_key_id))
        return error_say(err, EINVAL, "the S3 access key id holds a space or a control character");
    struct web *web;
    int r = web_open(&web, err);
    if (r < 0)
        return r;

    struct s3_client *client = xzalloc(sizeof(*client));
    client->backend = backend;
    client->bucket_url = xasprintf("%s/%s", endpoint, options->bucket);
    client->region = xstrdup(region);
    client->key_id = xstrdup(options->access_key_id);
    client->secret = xstrdup(options->secret_access_key);
    client->web = web;
    *ret = client;
    return 0;
}

void s3_client_close(struct s3_client *client)
{
    if (!client)
        return;
    web_close(client->web);
    explicit_bzero(client->secret, strlen(client->secret));
    free(client->secret);
    free(client->key_id);
    free(client->region);
    free(client->bucket_url);
    free(client);
}

void s3_reply_done(struct s3_reply *reply)
{
    buf_done(&reply->body);
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    struct transfer *transfer = context;
    if (transfer->reply->body.size + size > MAX(transfer->request->range_size, (size_t)DOCUMENT_MAX))
        return 0;
    buf_append(&transfer->reply->body, data, size);
    return size;
}

/* Called at least once a second. */
static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    struct transfer *transfer = context;
    return transfer->client->backend->cancelled;
}

/* No header may be empty, which is how libcurl's own are removed: 7.88 would sign it, and not send it. */
static struct curl_slist *make_headers(const struct s3_request *request)
{
    struct curl_slist *headers = NULL;
    char digest[DIGEST_SIZE];
    web_add_header(&headers, "x-amz-content-sha256", digest_of(request->body, request->body_size, digest));
    if (request->body)
        web_add_header(&headers, "Content-Type",
                       streq(request->method, "PUT") ? "application/octet-stream" : "text/xml");

    /* Not every service compares the body with the signed digest, but all know this one. FIPS mode has no MD5. */
    uint8_t md5[16];
    if (request->body_size > 0 && EVP_Digest(request->body, request->body_size, md5, NULL, EVP_md5(), NULL)) {
        cleanup_buf struct buf text = {0};
        base64_encode(&text, md5, sizeof(md5));
        web_add_header(&headers, "Content-MD5", buf_string(&text));
    }
    if (request->range_size > 0) {
        cleanup_free char *range = xasprintf("bytes=%" PRId64 "-%" PRId64, request->range_offset,
                                             request->range_offset + (int64_t)request->range_size - 1);
        web_add_header(&headers, "Range", range);
    }
    return headers;
}

static void configure(CURL *curl, struct transfer *transfer, const struct patience *patience)
{
    const struct s3_request *request = transfer->request;
    web_sign(curl, transfer->client->region, "s3", transfer->client->key_id, transfer->client->secret);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)KIB(256));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, patience->connect_timeout);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, patience->timeout);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, SLOW_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience->slow_seconds);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)streq(request->method, "HEAD"));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    }
}

static int explain_failure(struct transfer *transfer, CURLcode code, struct error *err)
{
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return error_say(err, ECANCELED, "object storage is shutting down");
    if (code == CURLE_WRITE_ERROR)
        return error_say(err, EPROTO, "the reply is longer than was asked for");
    transfer->timed_out = code == CURLE_OPERATION_TIMEDOUT;
    int number = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ? EIO : EAGAIN;
    return error_say(err, number, "%s", *transfer->problem ? transfer->problem : curl_easy_strerror(code));
}

static int judge_reply(struct transfer *transfer, long status, struct error *err)
{
    const struct s3_request *request = transfer->request;
    const char *body = buf_string(&transfer->reply->body);
    /* The completion of an upload sends its status first, and may fail afterwards. */
    bool late = status == 200 && streq(request->method, "POST") && strstr(body, "<Error>");
    if (status == 200 && request->range_offset > 0)
        return error_say(err, EPROTO, "the service ignores ranges");
    if (status / 100 == 2 && !late)
        return 0;

    /* The rest of an error's body can repeat the request, credentials and all. */
    cleanup_free char *code = make_printable(s3_xml_text(body, "Code"));
    cleanup_free char *message = make_printable(s3_xml_text(body, "Message"));
    bool transient = late || (status >= 500 && status != 501) || status == 408 || status == 429 ||
                     streq(code, "RequestTimeout") || streq(code, "BadDigest") ||
                     streq(code, "XAmzContentSHA256Mismatch");
    int number = transient                        ? EAGAIN
                 : streq(code, "NoSuchBucket")    ? ENXIO
                 : status == 404                  ? ENOENT
                 : status == 401 || status == 403 ? EACCES
                 : status == 416                  ? ERANGE
                                                  : EIO;
    if (!code)
        return error_say(err, number, "HTTP status %ld", status);
    return error_say(err, number, "HTTP status %ld, %.60s: %.200s", status, code, message ? message : "no reason");
}

static int perform(CURL *curl, struct transfer *transfer, struct error *err)
{
    struct s3_reply *reply = transfer->reply;
    buf_clear(&reply->body);
    CURLcode code = curl_easy_perform(curl);
    if (code != CURLE_OK)
        return explain_failure(transfer, code, err);

    long status = 0;
    curl_off_t length = -1;
    struct curl_header *etag;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    reply->length = length;
    TEXT_COPY(reply->etag, curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK ? etag->value : "");
    make_printable(reply->etag);
    return judge_reply(transfer, status, err);
}

/* The pause doubles each time, and varies, so that servers which failed together do not return together. */
static void back_off(struct s3_client *client, int attempt)
{
    uint16_t chance;
    random_bytes(&chance, sizeof(chance));
    int64_t pause = (int64_t)FIRST_PAUSE << (attempt - 1);
    int64_t deadline = clock_monotonic() + pause + chance % (pause / 2);
    while (clock_left(deadline) > 0 && !client->backend->cancelled)
        clock_sleep(20);
}

int s3_call(struct s3_client *client, const struct s3_request *request, struct s3_reply *reply, struct error *err)
{
    const struct patience *patience = &patiences[request->patience];
    cleanup_free char *resource =
        request->key ? xasprintf("%s/%s", client->bucket_url, request->key) : xstrdup(client->bucket_url);
    cleanup_free char *url = request->query ? xasprintf("%s?%s", resource, request->query) : xstrdup(resource);
    if (clock_left(client->respite_ends[request->patience]) > 0)
        return error_say(err, EAGAIN, "%s %s: the service has just left a request unanswered", request->method,
                         resource);
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = make_headers(request);

    for (int attempt = 1, timeouts = 0;; attempt++) {
        int r = backend_check_cancelled(client->backend, err);
        if (r < 0)
            return r;
        struct transfer transfer = {.client = client, .request = request, .reply = reply};
        CURL *curl = web_borrow(client->web);
        curl_easy_setopt(curl, CURLOPT_URL, url);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
        configure(curl, &transfer, patience);
        struct error cause = {0};
        r = perform(curl, &transfer, &cause);
        web_return(client->web, curl);
        if (r >= 0)
            return 0;
        timeouts += transfer.timed_out;
        bool stalled = timeouts == patience->timeouts;
        if (stalled)
            client->respite_ends[request->patience] = clock_monotonic() + patience->respite;
        if (r != -EAGAIN || stalled || attempt == patience->attempts)
            return error_say(err, r, "%s %s: %s", request->method, resource, cause.message);
        back_off(client, attempt);
    }
}
