#include "engine/image/hosts.h"

#include "engine/secret/wipe.h"
#include "engine/web.h"

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)

char *origin_of(const char *url)
{
    CLEANUP(curl_url_cleanup) CURLU *parts = curl_url();
    CLEANUP(curl_free) char *scheme = NULL, *host = NULL, *port = NULL;
    if (curl_url_set(parts, CURLUPART_URL, url, CURLU_DISALLOW_USER) != CURLUE_OK ||
        curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) != CURLUE_OK || !words_contain("http https", scheme) ||
        curl_url_get(parts, CURLUPART_HOST, &host, 0) != CURLUE_OK ||
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) != CURLUE_OK)
        return NULL;
    return xasprintf("%s://%s:%s", scheme, host, port);
}

char *origin_of_registry(const char *name, bool plain_http)
{
    cleanup_free char *url =
        xasprintf("%s://%s%s", plain_http ? "http" : "https", streq(name, DOCKER_HUB) ? "registry-1." : "", name);
    return origin_of(url) ?: TAKE(url);
}

const struct known_host *known_host_named(const struct known_hosts *hosts, const char *name)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (streq(hosts->items[i].name, name))
            return &hosts->items[i];
    return NULL;
}

const struct known_host *known_host_at(const struct known_hosts *hosts, const char *origin)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (streq(hosts->items[i].origin, origin))
            return &hosts->items[i];
    return NULL;
}

static struct known_host *add(struct known_hosts *hosts, struct known_host host)
{
    hosts->items = xrealloc(hosts->items, (hosts->count + 1) * sizeof(host));
    hosts->items[hosts->count] = host;
    return &hosts->items[hosts->count++];
}

static int add_registry(struct known_hosts *hosts, const char *key, const json_t *section, struct error *err)
{
    char name[IMAGE_HOST_SIZE];
    if (image_host_parse(key, name, err) < 0)
        return -EINVAL;
    if (known_host_named(hosts, name))
        return error_say(err, EINVAL, "%s is there twice", name);
    bool plain_http = json_is_true(json_object_get(section, "plain_http"));
    struct known_host *host = add(hosts, (struct known_host){
                                             .name = xstrdup(name),
                                             .origin = origin_of_registry(name, plain_http),
                                             .username = xstrdup(json_get_string(section, "username")),
                                             .password = xstrdup(json_get_string(section, "password")),
                                             .ca_file = xstrdup(json_get_string(section, "ca_file")),
                                         });
    if (!host->username != !host->password)
        return error_say(err, EINVAL, "username and password go together");
    if (host->ca_file && access(host->ca_file, R_OK) < 0)
        return error_set(err, errno, "ca_file: %s", host->ca_file);

    size_t i;
    const json_t *mirror;
    json_array_foreach(json_object_get(section, "mirrors"), i, mirror) {
        cleanup_free char *url = web_endpoint(json_string_value(mirror)), *origin = url ? origin_of(url) : NULL;
        if (!origin)
            return error_say(err, EINVAL, "a mirror must be an http:// or https:// URL with no user or query");
        strv_push(&host->mirrors, TAKE(url));
    }
    return 0;
}

int known_hosts_parse(json_t *registries, struct known_hosts *hosts, struct error *err)
{
    const char *key;
    const json_t *section;
    json_object_foreach(registries, key, section) {
        int r = add_registry(hosts, key, section, err);
        if (r < 0)
            return error_wrap(err, r, "images.registries.\"%s\"", key);
    }
    /* These come last, so that a mirror's own entry is the one that is found. */
    for (size_t i = 0, count = hosts->count; i < count; i++)
        for (char **mirror = hosts->items[i].mirrors; mirror && *mirror; mirror++)
            add(hosts, (struct known_host){.origin = origin_of(*mirror)});
    return 0;
}

void known_hosts_done(struct known_hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        struct known_host *host = &hosts->items[i];
        free(host->name);
        free(host->origin);
        free(host->username);
        wipe_text(host->password);
        free(host->ca_file);
        strv_free(host->mirrors);
    }
    free(hosts->items);
    *hosts = (struct known_hosts){0};
}
