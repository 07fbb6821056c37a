#include "egress/settings.h"

#define INCLUDE_DEPTH_MAX 8

static const char *const built_in[] = {"internet", "packages", "offline"};

int dns_servers_parse(const json_t *texts, struct dns_servers *ret, struct error *err)
{
    if (json_array_size(texts) > DNS_SERVERS_MAX)
        return error_say(err, EINVAL, "there may be at most %d DNS servers", DNS_SERVERS_MAX);
    *ret = (struct dns_servers){0};
    for (; ret->count < json_array_size(texts); ret->count++) {
        const char *text = json_string_value(json_array_get(texts, ret->count)) ?: "";
        struct endpoint server;
        if (endpoint_parse(text, DNS_PORT, &server, NULL) < 0 || server.address == 0)
            return error_say(err, EINVAL, "the DNS server '%.200s' is not an IPv4 address, with a port if wanted",
                             text);
        ret->items[ret->count] = (struct dns_server){server.address, server.port};
    }
    return 0;
}

bool dns_servers_have(const struct dns_servers *servers, uint32_t address)
{
    for (size_t i = 0; i < servers->count; i++)
        if (servers->items[i].address == address && servers->items[i].port == DNS_PORT)
            return true;
    return false;
}

const struct profile *settings_find_profile(const struct settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->profile_count; i++)
        if (streq(settings->profiles[i].name, name))
            return &settings->profiles[i];
    return NULL;
}

int settings_check_profile(const struct settings *settings, const char *name, struct error *err)
{
    if (settings_find_profile(settings, name))
        return 0;
    cleanup_buf struct buf list = {0};
    for (size_t i = 0; i < settings->profile_count; i++)
        buf_printf(&list, "%s%s", i > 0 ? ", " : "", settings->profiles[i].name);
    return error_say(err, EINVAL, "there is no egress profile '%.100s'; there are: %s", name ?: "", buf_string(&list));
}

const char *settings_default_profile(const struct settings *settings, const char *id, const char *name)
{
    const json_t *templates = json_object_get(settings->source, "templates");
    return json_get_string(templates, id ?: "") ?: json_get_string(templates, name ?: "")
               ?: json_get_string(settings->source, "profile") ?: built_in[0];
}

static void name_profile(struct settings *settings, const char *name)
{
    if (settings_find_profile(settings, name))
        return;
    settings->profiles = xrealloc(settings->profiles, (settings->profile_count + 1) * sizeof(struct profile));
    settings->profiles[settings->profile_count++] = (struct profile){.name = xstrdup(name)};
}

/* Adds the definition of `name`, and of all that it includes. */
static int define_profile(const struct settings *settings, struct profile *profile, const char *name, int depth,
                          struct error *err)
{
    if (depth > INCLUDE_DEPTH_MAX)
        return error_say(err, EINVAL, "its includes go round in a circle, or deeper than %d", INCLUDE_DEPTH_MAX);
    const json_t *definition = json_object_get(json_object_get(settings->source, "profiles"), name);
    const json_t *includes = json_object_get(definition, "include");
    int r = settings_check_profile(settings, name, err);
    profile->allows_rest |= streq(name, "internet");
    if (r >= 0 && streq(name, "packages"))
        r = targets_add(&profile->allow, json_object_get(settings->source, "registries"), err);
    for (size_t i = 0; r >= 0 && i < json_array_size(includes); i++)
        r = define_profile(settings, profile, json_string_value(json_array_get(includes, i)) ?: "", depth + 1, err);
    if (r >= 0)
        r = targets_add(&profile->allow, json_object_get(definition, "allow"), err);
    if (r >= 0)
        r = targets_add(&profile->deny, json_object_get(definition, "deny"), err);
    if (r >= 0)
        r = targets_add(&profile->exempt, json_object_get(definition, "exempt"), err);
    if (json_get_string(definition, "default"))
        profile->allows_rest = streq(json_get_string(definition, "default"), "allow");
    return r;
}

static int parse_profiles(struct settings *settings, struct error *err)
{
    const char *name;
    json_t *value;
    for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
        name_profile(settings, built_in[i]);
    json_object_foreach(json_object_get(settings->source, "profiles"), name, value)
        name_profile(settings, name);

    for (struct profile *profile = settings->profiles; profile < settings->profiles + settings->profile_count;
         profile++)
        if (define_profile(settings, profile, profile->name, 0, err) < 0)
            return error_wrap(err, -EINVAL, "network.profiles.%s", profile->name);
    json_object_foreach(json_object_get(settings->source, "templates"), name, value)
        if (settings_check_profile(settings, json_string_value(value), err) < 0)
            return error_wrap(err, -EINVAL, "network.templates.%s", name);
    if (settings_check_profile(settings, settings_default_profile(settings, NULL, NULL), err) < 0)
        return error_wrap(err, -EINVAL, "network.profile");
    return 0;
}

static int parse_proxy(struct settings *settings, struct error *err)
{
    const char *url = json_get_string(settings->source, "proxy");
    settings->proxy_resolves = json_is_true(json_object_get(settings->source, "proxy_resolves"));
    if (!url && (settings->proxy_resolves || settings->no_proxy.count > 0))
        return error_say(err, EINVAL, "network.no_proxy and network.proxy_resolves need network.proxy");
    return url && proxy_parse_url(url, &settings->proxy, err) < 0 ? error_wrap(err, -EINVAL, "network.proxy") : 0;
}

int settings_parse(json_t *source, struct settings **ret, struct error *err)
{
    CLEANUP(settings_free) struct settings *settings = xzalloc(sizeof(*settings));
    *settings = (struct settings){.source = json_incref(source), .max_flows = 1024, .flows_per_second = 2000};
    if (targets_add(&settings->deny, json_object_get(source, "deny"), err) < 0)
        return error_wrap(err, -EINVAL, "network.deny");
    if (targets_add(&settings->open, json_object_get(source, "open"), err) < 0)
        return error_wrap(err, -EINVAL, "network.open");
    if (targets_add(&settings->no_proxy, json_object_get(source, "no_proxy"), err) < 0)
        return error_wrap(err, -EINVAL, "network.no_proxy");
    if (dns_servers_parse(json_object_get(source, "dns_servers"), &settings->dns_servers, err) < 0)
        return error_wrap(err, -EINVAL, "network.dns_servers");
    if (json_read_int(source, "max_flows", 1, INT32_MAX, &settings->max_flows, err) < 0 ||
        json_read_int(source, "flows_per_second", 1, INT32_MAX, &settings->flows_per_second, err) < 0 ||
        json_read_int(source, "max_mib_per_second", 1, INT32_MAX, &settings->max_mib_per_second, err) < 0 ||
        parse_proxy(settings, err) < 0 || parse_profiles(settings, err) < 0)
        return -EINVAL;
    *ret = TAKE(settings);
    return 0;
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    for (size_t i = 0; i < settings->profile_count; i++) {
        free(settings->profiles[i].name);
        targets_done(&settings->profiles[i].allow);
        targets_done(&settings->profiles[i].deny);
        targets_done(&settings->profiles[i].exempt);
    }
    free(settings->profiles);
    targets_done(&settings->deny);
    targets_done(&settings->open);
    targets_done(&settings->no_proxy);
    proxy_free(settings->proxy);
    json_decref(settings->source);
    free(settings);
}
