#include "native-api/profiles.h"

#include <strings.h>

#include "engine/policy.h"
#include "native-api/destinations.h"

#define HEADER "X-Space-Egress-Profiles"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define EXEMPTIONS "tls_interception_exemptions"

static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static bool has_wildcard(const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        if (startswith(json_string_value(json_array_get(texts, i)), "*"))
            return true;
    return false;
}

static int define(const char *name, json_t *given, json_t *settings, struct error *err)
{
    json_t *profiles = member(settings, "profiles", json_object);
    if (isempty(name) || name[strspn(name, NAME_CHARACTERS)])
        return error_say(err, EINVAL, "a name may have only lowercase letters, digits and '-'");
    if (json_object_get(profiles, name))
        return error_say(err, EINVAL, "network.profiles has that name too");
    json_t *profile = member(profiles, name, json_object);
    bool by_default = false;
    if (json_refuse_others(given, "", "default allow " EXEMPTIONS, err) < 0 ||
        json_read_bool(given, "default", &by_default, err) < 0 ||
        destinations_read(json_object_get(given, "allow"), "allow", profile, "allow", err) < 0 ||
        destinations_read(json_object_get(given, EXEMPTIONS), EXEMPTIONS, profile, "exempt", err) < 0)
        return -EINVAL;
    if (!json_object_get(profile, "allow"))
        return error_say(err, EINVAL, "'allow' must list a destination");
    if (has_wildcard(json_object_get(profile, "allow")) || has_wildcard(json_object_get(profile, "exempt")))
        return error_say(err, EINVAL, "it may have no wildcard");
    return by_default ? json_array_append_new(member(settings, "additions", json_array), json_string(name)) : 0;
}

int profiles_define(const char *text, json_t *settings, struct error *err)
{
    json_error_t problem;
    cleanup_json json_t *all = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(all))
        return error_say(err, EINVAL, PROFILES_VARIABLE " must be a JSON object%s%s", all ? "" : ": ",
                         all ? "" : problem.text);
    const char *name;
    json_t *given;
    json_object_foreach(all, name, given)
        if (define(name, given, settings, err) < 0)
            return error_wrap(err, -EINVAL, PROFILES_VARIABLE ": '%.100s'", name);
    return 0;
}

static int compare_words(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Sorted, since their order means nothing. A header that is given twice is one longer list. */
static char **split_header(const struct request *request)
{
    const struct http_head *head = request->exchange ? http_request(request->exchange) : &(struct http_head){0};
    char **words = NULL;
    for (size_t i = 0; i < head->header_count; i++) {
        cleanup_free char *text =
            strcasecmp(head->headers[i].name, HEADER) == 0 ? xstrdup(head->headers[i].value) : NULL;
        for (char *rest = text, *word; (word = strsep(&rest, " "));)
            strv_push(&words, xstrdup(word));
    }
    if (words)
        qsort(words, strv_length(words), sizeof(*words), compare_words);
    return words;
}

int profiles_choose(struct request *request, json_t *policy, struct error *err)
{
    const struct settings *settings = engine_network_settings(request->engine);
    cleanup_strv char **words = split_header(request);
    for (char **word = words; word && *word; word++)
        request_fingerprint(request, *word);

    cleanup_json json_t *named = json_object();
    for (char **word = words; word && *word; word++) {
        const char *name = startswith(*word, "+") ?: startswith(*word, "-");
        if (isempty(name))
            return error_say(err, EINVAL, HEADER " must be words such as +name and -name, with one space between");
        if (settings_check_profile(settings, name, err) < 0)
            return -EINVAL;
        if (json_object_get(named, name))
            return error_say(err, EINVAL, HEADER " names '%s' twice", name);
        json_object_set_new(named, name, json_true());
        if (**word == '+')
            json_array_append_new(member(policy, "additions", json_array), json_string(name));
        else
            json_object_set_new(member(policy, "declined", json_object), name, json_true());
    }
    size_t i;
    json_t *usual;
    json_array_foreach(json_object_get(settings->source, "additions"), i, usual)
        if (!json_object_get(named, json_string_value(usual)))
            json_array_append_new(member(policy, "additions", json_array), json_copy(usual));
    return 0;
}
