/* The name is looked up here, each address is judged, and libcurl or the proxy is told which one to connect to. So no
 * second lookup can lead elsewhere. As for sandboxes, there is only IPv4: the operator's lists can say nothing else. */
#include "engine/event/post.h"

#include <netdb.h>

#include "common/clock.h"
#include "egress/host.h"
#include "egress/verdict.h"

#define TIMEOUT SECONDS(10)
#define CONNECT_TIMEOUT SECONDS(4) /* For an address that is not the last. */

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)
DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static int parse_url(const char *text, struct endpoint *ret, struct error *err)
{
    CLEANUP(curl_url_cleanup) CURLU *url = curl_url();
    CLEANUP(curl_free) char *host = NULL, *port = NULL, *user = NULL;
    if (!(startswith(text, "http://") || startswith(text, "https://")) || !web_word_valid(text) ||
        curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK || curl_url_get(url, CURLUPART_HOST, &host, 0) ||
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
        return error_say(err, EINVAL, "it must be an http:// or https:// URL, in ASCII and without spaces");
    if (curl_url_get(url, CURLUPART_USER, &user, 0) == CURLUE_OK)
        return error_say(err, EINVAL, "it must not hold a user name or a password");
    cleanup_free char *authority = xasprintf("%s:%s", host, port);
    if (endpoint_parse(authority, 0, ret, NULL) < 0)
        return error_say(err, EINVAL, "its host must be a name or an IPv4 address, and its port from 1 to 65535");
    return 0;
}

static int judge(const struct settings *settings, const struct destination *destination, struct error *err)
{
    struct error why;
    return operator_allows(settings, destination, &why) ? 0 : error_say(err, EPERM, "it is blocked: %s", why.message);
}

int post_check_address(const struct settings *settings, const char *name, uint32_t address, uint16_t port,
                       struct error *err)
{
    /* To the verdict this is an address that is not known, but to connect() it is the host. */
    if (address == 0)
        return error_say(err, EPERM, "it is blocked: 0.0.0.0 is no destination");
    return judge(settings, &(struct destination){name, PROOF_VOUCHED, address, host_has_address(address), port}, err);
}

static int check_endpoint(const struct settings *settings, const struct endpoint *to, struct error *err)
{
    uint32_t address;
    if (ipv4_parse(to->host, &address) >= 0)
        return post_check_address(settings, NULL, address, to->port, err);
    return judge(settings, &(struct destination){.name = to->host, .proof = PROOF_VOUCHED, .port = to->port}, err);
}

int post_check_url(const struct settings *settings, const char *url, struct error *err)
{
    struct endpoint to;
    int r = parse_url(url, &to, err);
    return r < 0 ? r : check_endpoint(settings, &to, err);
}

/* Only the status counts, so this ends the transfer. */
static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    return 0;
}

static int on_progress(void *data, curl_off_t to_receive, curl_off_t received, curl_off_t to_send, curl_off_t sent)
{
    return *((const struct post *)data)->cancelled;
}

/* The environment's proxy variables are for the operator's own destinations, and do not apply. */
static void set_proxy(CURL *curl, const struct proxy *proxy)
{
    const char *scheme = !proxy ? NULL : !proxy->http ? "socks5h" : proxy->tls ? "https" : "http";
    cleanup_free char *url = proxy ? xasprintf("%s://%s:%u", scheme, proxy->endpoint.host, proxy->endpoint.port) : NULL;
    curl_easy_setopt(curl, CURLOPT_PROXY, url ?: "");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    if (proxy && proxy->username) {
        curl_easy_setopt(curl, CURLOPT_PROXYUSERNAME, proxy->username);
        curl_easy_setopt(curl, CURLOPT_PROXYPASSWORD, proxy->password);
    }
}

static void set_message(CURL *curl, const struct post *post, struct curl_slist **headers)
{
    for (char *const *header = post->headers; *header; header += 2)
        web_add_header(headers, header[0], header[1]);
    web_add_header(headers, "Expect", "");
    curl_easy_setopt(curl, CURLOPT_URL, post->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, *headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, buf_data(post->body));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)post->body->size);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, post);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const char *ca_file = json_get_string(post->settings->source, "ca_file") ?: getenv("SSL_CERT_FILE");
    if (!isempty(ca_file)) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, ca_file);
    }
}

struct way {
    const char *host; /* An address, unless the proxy resolves. */
    uint16_t port;
    const struct proxy *proxy;
    int64_t deadline;
    bool is_last;
};

/* Fails with -EHOSTUNREACH if nothing was sent. */
static int send_by(struct web *web, const struct post *post, const struct way *way, struct error *err)
{
    cleanup_free char *anywhere_to = xasprintf("::%s:%u", way->host, way->port);
    CLEANUP(curl_slist_free_all) struct curl_slist *headers = NULL, *pin = curl_slist_append(NULL, anywhere_to);
    if (!pin)
        abort();
    CURL *curl = web_borrow(web);
    set_message(curl, post, &headers);
    set_proxy(curl, way->proxy);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, pin);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(clock_left(way->deadline), 1));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(way->is_last ? TIMEOUT : CONNECT_TIMEOUT));
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    curl_off_t began_to_send = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_SIZE_UPLOAD_T, &began_to_send);
    web_return(web, curl);

    if (status / 100 == 2)
        return 0;
    if (*post->cancelled)
        return error_say(err, ECANCELED, "it was cancelled");
    if (status >= 300)
        return error_say(err, EIO, "it answered with status %ld", status);
    return error_say(err, began_to_send > 0 ? EIO : EHOSTUNREACH, "%s%s", way->proxy ? "through the proxy: " : "",
                     curl_easy_strerror(code));
}

static int send_to_addresses(struct web *web, const struct post *post, const struct endpoint *to, struct error *err)
{
    const struct settings *settings = post->settings;
    CLEANUP(freeaddrinfo) struct addrinfo *found = NULL;
    int code =
        getaddrinfo(to->host, NULL, &(struct addrinfo){.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return error_say(err, EHOSTUNREACH, "look up its IPv4 address: %s", gai_strerror(code));

    const char *name = to->address ? NULL : to->host;
    char text[ADDRESS_TEXT_SIZE];
    struct way way = {.host = text, .port = to->port, .deadline = clock_monotonic() + TIMEOUT};
    int r = -EHOSTUNREACH;
    for (const struct addrinfo *item = found; item && clock_left(way.deadline) > 0; item = item->ai_next) {
        uint32_t address = ntohl(((const struct sockaddr_in *)item->ai_addr)->sin_addr.s_addr);
        ipv4_format(address, text);
        way.proxy = targets_have(&settings->no_proxy, name, address, to->port) ? NULL : settings->proxy;
        way.is_last = !item->ai_next;
        r = post_check_address(settings, name, address, to->port, err);
        if (r >= 0)
            r = send_by(web, post, &way, err);
        if (r != -EPERM && r != -EHOSTUNREACH)
            break;
    }
    return r;
}

int post_send(struct web *web, const struct post *post, struct error *err)
{
    const struct settings *settings = post->settings;
    struct endpoint to;
    int r = parse_url(post->url, &to, err);
    if (r >= 0)
        r = check_endpoint(settings, &to, err);
    if (r < 0)
        return r;
    if (to.address || !settings->proxy || !settings->proxy_resolves || targets_have_name(&settings->no_proxy, to.host))
        return send_to_addresses(web, post, &to, err);
    return send_by(web, post, &(struct way){to.host, to.port, settings->proxy, clock_monotonic() + TIMEOUT, true}, err);
}
