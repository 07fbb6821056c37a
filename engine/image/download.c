/* Redirects are followed here and not by libcurl, since each hop has its own trust, CA and credentials. Errors name
 * only origins: the rest of a URL may be a signature. */
#include "engine/image/download.h"

#include <inttypes.h>
#include <openssl/evp.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/image/public.h"
#include "engine/secret/wipe.h"

#define ATTEMPTS 5
#define FIRST_DELAY 200L
#define DELAY_MAX SECONDS(10)
#define REDIRECTS_MAX 8
#define CONNECT_SECONDS 10L
#define STALL_SECONDS 30L
#define STALL_BYTES_PER_SECOND 1024L
#define COMPLAINT_MAX KIB(16)

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

struct hop {
    struct download *download;
    const char *url, *origin;
    const struct known_host *trusted; /* Or NULL. */
    bool at_home;
    CURL *curl;
    EVP_MD_CTX *hash;

    bool refused; /* Some address of the host's was. */
    int failure;  /* Of ours, while taking the body. */
    char *location;
    int64_t retry_after;
};

static long status_of(CURL *curl)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static curl_socket_t on_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address)
{
    struct hop *hop = data;
    if (!address_is_public(&address->addr)) {
        hop->refused = true;
        return CURL_SOCKET_BAD;
    }
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    struct hop *hop = data;
    struct download *download = hop->download;
    if (status_of(hop->curl) != 200) {
        buf_append(&download->body, bytes, size);
        return download->body.size > COMPLAINT_MAX ? 0 : size;
    }
    download->size += (int64_t)size;
    EVP_DigestUpdate(hop->hash, bytes, size);
    if (download->size > download->size_max)
        hop->failure = -EMSGSIZE;
    else if (download->fd >= 0)
        hop->failure = write_all(download->fd, bytes, size);
    else
        buf_append(&download->body, bytes, size);
    return hop->failure < 0 ? 0 : size;
}

static int on_progress(void *data, curl_off_t to_receive, curl_off_t received, curl_off_t to_send, curl_off_t sent)
{
    return check_cancelled(((const struct hop *)data)->download->cancelled, NULL) < 0;
}

static void set_options(struct hop *hop, struct curl_slist *headers)
{
    CURL *curl = hop->curl;
    curl_easy_setopt(curl, CURLOPT_URL, hop->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)KIB(256));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, hop);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, hop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    const struct known_host *host = hop->trusted && hop->trusted->ca_file ? hop->trusted : hop->download->registry;
    const char *ca_file = host && host->ca_file ? host->ca_file : getenv("SSL_CERT_FILE");
    if (!isempty(ca_file))
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
    if (hop->trusted)
        return;
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, hop);
}

static void read_headers(struct hop *hop)
{
    const char *location = NULL;
    curl_off_t seconds = 0;
    curl_easy_getinfo(hop->curl, CURLINFO_REDIRECT_URL, &location);
    curl_easy_getinfo(hop->curl, CURLINFO_RETRY_AFTER, &seconds);
    hop->location = xstrdup(location);
    hop->retry_after = SECONDS(MAX(MIN(seconds, DELAY_MAX / SECONDS(1)), 0));
    if (!hop->at_home)
        return;

    struct curl_header *header;
    for (size_t i = 0; curl_easy_header(hop->curl, "WWW-Authenticate", i, CURLH_HEADER, -1, &header) == CURLHE_OK; i++)
        strv_push(&hop->download->challenges, xstrdup(header->value));
    if (curl_easy_header(hop->curl, "Docker-Content-Digest", 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
        hop->download->claimed_digest = xstrdup(header->value);
}

/* A server without internet should say so soon. So a host that is not there, or silent, is tried again only for a file,
 * which is asked for once the registry has answered. */
static bool may_pass(const struct hop *hop, CURLcode code)
{
    long sent = 0;
    curl_easy_getinfo(hop->curl, CURLINFO_REQUEST_SIZE, &sent);
    if (code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT)
        return hop->download->fd >= 0;
    return sent > 0 && code != CURLE_UNSUPPORTED_PROTOCOL;
}

/* What another attempt might mend is -EAGAIN. */
static int explain(const struct hop *hop, CURLcode code, const char *problem, struct error *err)
{
    if (check_cancelled(hop->download->cancelled, err) < 0)
        return -ECANCELED;
    if (hop->failure == -EMSGSIZE)
        return error_say(err, EMSGSIZE, "%s sends more than %" PRId64 " bytes", hop->origin, hop->download->size_max);
    if (hop->failure < 0)
        return error_set(err, hop->failure, "store it");
    if (hop->refused && code == CURLE_COULDNT_CONNECT)
        return error_say(err, EPERM, "%s has a private address, and the operator's images.registries does not allow it",
                         hop->origin);
    return error_say(err, may_pass(hop, code) ? EAGAIN : EHOSTUNREACH, "%s: %s", hop->origin,
                     *problem ? problem : curl_easy_strerror(code));
}

static int perform(struct hop *hop, struct error *err)
{
    struct download *download = hop->download;
    CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *hash = hop->hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit(hash, EVP_sha256()))
        return error_say(err, ENOMEM, "cannot start a digest");
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL;
    if (download->accept)
        web_add_header(&headers, "Accept", download->accept);
    if (download->authorization && hop->at_home)
        web_add_header(&headers, "Authorization", download->authorization);
    set_options(hop, headers);

    char problem[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(hop->curl, CURLOPT_ERRORBUFFER, problem);
    CURLcode code = curl_easy_perform(hop->curl);
    curl_easy_setopt(hop->curl, CURLOPT_ERRORBUFFER, NULL);
    int status = (int)status_of(hop->curl);
    if (code != CURLE_OK && !(code == CURLE_WRITE_ERROR && status != 200))
        return explain(hop, code, problem, err);

    uint8_t sum[SHA256_SIZE];
    EVP_DigestFinal(hash, sum, NULL);
    hex_encode(download->digest, sum, sizeof(sum));
    read_headers(hop);
    return status;
}

static int start_over(struct download *download, struct error *err)
{
    download_done(download);
    bool written = download->fd >= 0 && download->size > 0;
    download->size = 0;
    if (written && (ftruncate(download->fd, 0) < 0 || lseek(download->fd, 0, SEEK_SET) < 0))
        return error_set(err, errno, "store it");
    return 0;
}

static int attempt(const struct downloader *downloader, struct download *download, int64_t *ret_retry_after,
                   struct error *err)
{
    cleanup_free char *home = origin_of(download->url), *url = xstrdup(download->url);
    for (int redirects = 0; redirects <= REDIRECTS_MAX; redirects++) {
        cleanup_free char *origin = origin_of(url);
        struct hop hop = {.download = download, .url = url, .origin = origin, .at_home = streq(origin, home)};
        hop.trusted = download->registry ? known_host_at(&downloader->hosts, origin) : NULL;
        if (!origin)
            return error_say(err, EPROTO, "the registry points to something that is no URL of HTTP's");
        if (!hop.trusted && !startswith(origin, "https:"))
            return error_say(err, EPERM, "%s is plain HTTP, and the operator's images.registries does not allow it",
                             origin);

        struct web *web = hop.trusted ? downloader->trusted : downloader->guarded;
        hop.curl = web_borrow(web);
        int r = start_over(download, err);
        if (r >= 0)
            r = perform(&hop, err);
        web_return(web, hop.curl);
        *ret_retry_after = hop.retry_after;
        if (!hop.location)
            return r;
        free(url);
        url = hop.location;
    }
    return error_say(err, ELOOP, "%s redirects more than %d times", home, REDIRECTS_MAX);
}

int download_run(const struct downloader *downloader, struct download *download, struct error *err)
{
    for (int count = 1;; count++) {
        int64_t retry_after = 0;
        int r = attempt(downloader, download, &retry_after, err);
        if (count == ATTEMPTS || !(r == -EAGAIN || r == 408 || r == 429 || r >= 500))
            return r;
        int64_t end = clock_monotonic() + MAX(FIRST_DELAY << (count - 1), retry_after);
        for (; clock_left(end) > 0; clock_sleep(MIN(clock_left(end), 100)))
            if (check_cancelled(download->cancelled, err) < 0)
                return -ECANCELED;
    }
}

void download_done(struct download *download)
{
    wipe_buf(&download->body);
    free(TAKE(download->claimed_digest));
    strv_free(TAKE(download->challenges));
}

int downloader_open(struct downloader *downloader, json_t *registries, struct error *err)
{
    int r = web_open(&downloader->trusted, err);
    if (r >= 0)
        r = web_open(&downloader->guarded, err);
    return r < 0 ? r : known_hosts_parse(registries, &downloader->hosts, err);
}

void downloader_close(struct downloader *downloader)
{
    known_hosts_done(&downloader->hosts);
    web_close(TAKE(downloader->trusted));
    web_close(TAKE(downloader->guarded));
}
