#include "engine/web.h"

#include <ctype.h>
#include <pthread.h>

#define IDLE_MAX 8

struct web {
    pthread_mutex_t lock;
    CURL *idle[IDLE_MAX];
    size_t idle_count;
};

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)

int web_open(struct web **ret, struct error *err)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return error_say(err, EIO, "start libcurl: %s", curl_easy_strerror(code));
    *ret = xzalloc(sizeof(**ret));
    pthread_mutex_init(&(*ret)->lock, NULL);
    return 0;
}

void web_close(struct web *web)
{
    if (!web)
        return;
    while (web->idle_count > 0)
        curl_easy_cleanup(web->idle[--web->idle_count]);
    curl_global_cleanup();
    pthread_mutex_destroy(&web->lock);
    free(web);
}

/* libcurl's own sockets would leak into the programs that we start. */
static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

CURL *web_borrow(struct web *web)
{
    pthread_mutex_lock(&web->lock);
    CURL *curl = web->idle_count > 0 ? web->idle[--web->idle_count] : curl_easy_init();
    pthread_mutex_unlock(&web->lock);
    if (!curl)
        abort();
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "alcove");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    return curl;
}

void web_return(struct web *web, CURL *curl)
{
    curl_easy_reset(curl);
    pthread_mutex_lock(&web->lock);
    if (web->idle_count < IDLE_MAX)
        web->idle[web->idle_count++] = TAKE(curl);
    pthread_mutex_unlock(&web->lock);
    curl_easy_cleanup(curl);
}

void web_add_header(struct curl_slist **headers, const char *name, const char *value)
{
    cleanup_free char *line = xasprintf("%s: %s", name, value);
    *headers = curl_slist_append(*headers, line);
    if (!*headers)
        abort();
}

void web_sign(CURL *curl, const char *region, const char *service, const char *key_id, const char *secret)
{
    cleanup_free char *signing = xasprintf("aws:amz:%s:%s", region, service);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, secret);
}

bool web_region_valid(const char *region)
{
    return !isempty(region) && !region[strspn(region, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

char *web_endpoint(const char *text)
{
    /* With no "@" it holds no password, and so may appear in errors. */
    if (!(startswith(text, "http://") || startswith(text, "https://")) || strpbrk(text, "@?#"))
        return NULL;
    CLEANUP(curl_url_cleanup) CURLU *url = curl_url();
    if (curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK)
        return NULL;
    size_t length = strlen(text);
    while (text[length - 1] == '/')
        length--;
    return xstrndup(text, length);
}

bool web_word_valid(const char *text)
{
    while (isgraph((unsigned char)*text))
        text++;
    return !*text;
}
