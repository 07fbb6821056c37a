#include "engine/image/repository.h"

#include "common/encoding.h"
#include "engine/image/login.h"
#include "engine/secret/wipe.h"

#define TOKEN_REPLY_MAX KIB(256)

void repository_init(struct repository *repository, const struct downloader *downloader, const struct image_name *name,
                     const char *mirror, const char *login)
{
    *repository = (struct repository){.downloader = downloader, .lock = PTHREAD_MUTEX_INITIALIZER};
    const struct known_host *host;
    if (mirror) {
        /* A mirror's path is the namespace in which it keeps its copies. */
        const char *space = strchr(strchr(mirror, '/') + 2, '/');
        repository->name = space ? xasprintf("%s/%s", space + 1, name->repository) : xstrdup(name->repository);
        repository->origin = origin_of(mirror);
        host = known_host_at(&downloader->hosts, repository->origin);
    } else {
        host = known_host_named(&downloader->hosts, name->host);
        repository->name = xstrdup(name->repository);
        repository->origin = host ? xstrdup(host->origin) : origin_of_registry(name->host, false);
    }
    repository->host = host;
    repository->login = !login && host && host->username ? login_basic(host->username, host->password) : xstrdup(login);
}

void repository_done(struct repository *repository)
{
    free(repository->origin);
    free(repository->name);
    wipe_text(repository->login);
    wipe_text(repository->authorization);
    pthread_mutex_destroy(&repository->lock);
}

/* Returns what follows a token or a quoted string. */
static const char *read_value(const char *text, struct buf *value)
{
    if (*text != '"') {
        buf_append(value, text, strcspn(text, ", "));
        return text + value->size;
    }
    for (text++; *text && *text != '"'; text++) {
        text += text[0] == '\\' && text[1];
        buf_append(value, text, 1);
    }
    return text + (*text == '"');
}

char *challenge_parameter(const char *challenge, const char *name)
{
    for (const char *next = challenge; *(next += strspn(next, ", "));) {
        size_t size = strcspn(next, "=, ");
        bool wanted = size == strlen(name) && strncasecmp(next, name, size) == 0;
        next += size;
        if (*next != '=')
            continue;
        cleanup_buf struct buf value = {0};
        next = read_value(next + 1, &value);
        if (wanted)
            return buf_take_string(&value);
    }
    return NULL;
}

static int refusal(const struct repository *repository, const struct download *download, int status, struct error *err)
{
    if (status == 404)
        return error_say(err, ENOENT, "not found at %s", repository->origin);
    /* Most registries do not let on whether a repository that is closed to the caller exists. */
    if (status == 401 || status == 403)
        return error_say(err, EACCES, "%s denies access: %s", repository->origin,
                         repository->login
                             ? "the username or password is wrong, or they give no access to such an image"
                             : "the image needs credentials, or does not exist");
    cleanup_json json_t *body = json_loadb(buf_data(&download->body), download->body.size, 0, NULL);
    const char *message = json_get_string(json_array_get(json_object_get(body, "errors"), 0), "message");
    return error_say(err, EREMOTEIO, "%s answers with HTTP status %d%s%.200s", repository->origin, status,
                     message ? ": " : "", message ?: "");
}

static char *token_url(const struct repository *repository, const char *challenge)
{
    cleanup_free char *realm = challenge_parameter(challenge, "realm");
    cleanup_free char *service = challenge_parameter(challenge, "service");
    cleanup_free char *scope = xasprintf("repository:%s:pull", repository->name);
    struct buf url = {0};
    buf_printf(&url, "%s%cscope=", realm ?: "", realm && strchr(realm, '?') ? '&' : '?');
    url_encode(&url, scope);
    if (service) {
        buf_puts(&url, "&service=");
        url_encode(&url, service);
    }
    return buf_take_string(&url);
}

static int get_token(const struct repository *repository, const char *challenge, const atomic_bool *cancelled,
                     char **ret, struct error *err)
{
    cleanup_free char *url = token_url(repository, challenge);
    cleanup_download struct download download = {
        .url = url,
        .registry = repository->host,
        .authorization = repository->login,
        .cancelled = cancelled,
        .size_max = TOKEN_REPLY_MAX,
        .fd = -1,
    };
    int status = download_run(repository->downloader, &download, err);
    if (status < 0)
        return error_wrap(err, status, "get a token");
    if (status != 200)
        return refusal(repository, &download, status, err);

    cleanup_wiped_json json_t *body = json_loadb(buf_data(&download.body), download.body.size, 0, NULL);
    const char *token = json_get_string(body, "token");
    if (isempty(token))
        token = json_get_string(body, "access_token");
    if (isempty(token) || !web_word_valid(token))
        return error_say(err, EPROTO, "the token service of %s gives no token", repository->origin);
    *ret = xasprintf("Bearer %s", token);
    return 0;
}

/* Leaves *ret NULL if there is no challenge that it can meet. */
static int answer(const struct repository *repository, const struct download *refused, char **ret, struct error *err)
{
    bool basic = false;
    for (char **challenge = refused->challenges; challenge && *challenge; challenge++) {
        if (strncasecmp(*challenge, "Bearer ", strlen("Bearer ")) == 0)
            return get_token(repository, *challenge, refused->cancelled, ret, err);
        basic |= strncasecmp(*challenge, "Basic", strlen("Basic")) == 0;
    }
    *ret = basic ? xstrdup(repository->login) : NULL;
    return 0;
}

static int run(struct repository *repository, struct download *download, struct error *err)
{
    pthread_mutex_lock(&repository->lock);
    cleanup_wiped_text char *authorization = xstrdup(repository->authorization);
    pthread_mutex_unlock(&repository->lock);
    download->authorization = authorization;
    int status = download_run(repository->downloader, download, err);
    download->authorization = NULL;
    return status;
}

/* Any request may be the one to log in, since a token can expire during a pull. */
static int run_logged_in(struct repository *repository, struct download *download, struct error *err)
{
    int status = run(repository, download, err);
    if (status != 401)
        return status;
    char *authorization = NULL;
    int r = answer(repository, download, &authorization, err);
    if (r < 0 || !authorization)
        return r < 0 ? r : status;

    pthread_mutex_lock(&repository->lock);
    wipe_text(repository->authorization);
    repository->authorization = authorization;
    pthread_mutex_unlock(&repository->lock);
    return run(repository, download, err);
}

int repository_get(struct repository *repository, const char *path, struct download *download, struct error *err)
{
    cleanup_free char *url = xasprintf("%s/v2/%s/%s", repository->origin, repository->name, path);
    download->url = url;
    download->registry = repository->host;
    int status = run_logged_in(repository, download, err);
    download->url = NULL;
    return status < 0 || status == 200 ? MIN(status, 0) : refusal(repository, download, status, err);
}
