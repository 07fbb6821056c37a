#include <ctype.h>

#include "egress/rules.h"
#include "native-api/credentials.h"
#include "native-api/destinations.h"
#include "native-api/values.h"

#define RULES_MAX 128
#define BINDINGS_MAX 20
#define TEXT_MAX 256 /* Of a rule's id, and of a header's name. */
#define HTTPS_PORT 443
#define FORBIDDEN_HEADERS                                                                              \
    "space-credential host connection content-length transfer-encoding te trailer upgrade keep-alive " \
    "http2-settings proxy-authenticate proxy-authorization proxy-connection"

static const struct field destination_fields[] = {
    {.name = "exact_host", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {.name = "port", .type = FIELD_COUNT},
    {.name = "path_prefix", .type = FIELD_STRING},
    {0},
};

static const struct field binding_fields[] = {
    {.name = "header_name", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {.name = "credential_reference_id", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {0},
};

const struct field credential_rule_fields[] = {
    {.name = "rule_id", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {"destination", FIELD_OBJECT, FIELD_REQUIRED | FIELD_STRICT, destination_fields, NULL},
    {"credential_header_bindings", FIELD_OBJECTS, FIELD_REQUIRED | FIELD_STRICT, binding_fields, NULL},
    {"supported_http_methods", FIELD_STRINGS, FIELD_REQUIRED, NULL, "GET POST HEAD"},
    {0},
};

static int read_binding(const struct request *request, const json_t *binding, json_t *headers, struct error *err)
{
    cleanup_free char *name = xstrdup(json_get_string(binding, "header_name"));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (strlen(name) > TEXT_MAX || startswith(name, "x-space-") || words_contain(FORBIDDEN_HEADERS, name))
        return error_say(err, EINVAL, "the header '%.100s' cannot be set", name);
    if (json_object_get(headers, name))
        return error_say(err, EINVAL, "the header '%.100s' is set twice", name);

    const char *id = json_get_string(binding, "credential_reference_id");
    struct secret_ref ref = {.tenant = request->tenant};
    if (credential_id_parse(id, ref.id, err) < 0)
        return -EINVAL;
    if (!secrets_find(engine_secrets(request->engine), &ref))
        return error_say(err, EINVAL, "there is no credential reference %s", id);
    return json_object_set_new(headers, name, json_sprintf(SECRET_BY_ID "%s}", ref.id));
}

static int read_rule(const struct request *request, const json_t *given, json_t *rules, struct error *err)
{
    const char *id = json_get_string(given, "rule_id");
    const json_t *destination = json_object_get(given, "destination"),
                 *bindings = json_object_get(given, "credential_header_bindings");
    json_t *methods = json_object_get(given, "supported_http_methods");
    int64_t port = json_get_count(destination, "port", HTTPS_PORT);
    char host[HOST_NAME_SIZE];
    if (isempty(id) || strlen(id) > TEXT_MAX)
        return error_say(err, EINVAL, "its id must have 1 to %d bytes", TEXT_MAX);
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (streq(json_get_string(json_array_get(rules, i), "id"), id))
            return error_say(err, EINVAL, "another has the same id");
    if (domain_read(json_get_string(destination, "exact_host"), host, err) < 0)
        return -EINVAL;
    if (port < 1 || port > UINT16_MAX)
        return error_say(err, EINVAL, "its port must be from 1 to %d", UINT16_MAX);
    if (json_array_size(methods) == 0 || json_array_size(bindings) == 0 || json_array_size(bindings) > BINDINGS_MAX)
        return error_say(err, EINVAL, "it needs a method, and 1 to %d bindings", BINDINGS_MAX);

    json_t *headers = json_object();
    json_array_append_new(rules, json_pack("{s:s, s:o, s:s*, s:o, s:o}", "id", id, "host",
                                           json_sprintf("%s:%d", host, (int)port), "path_prefix",
                                           json_get_string(destination, "path_prefix"), "methods",
                                           json_deep_copy(methods), "headers", headers));
    for (size_t i = 0; i < json_array_size(bindings); i++)
        if (read_binding(request, json_array_get(bindings, i), headers, err) < 0)
            return -EINVAL;
    return 0;
}

int credential_rules_read(const struct request *request, const json_t *given, json_t *rules, struct error *err)
{
    if (json_array_size(given) > RULES_MAX)
        return error_say(err, EINVAL, "a policy may have at most %d rules", RULES_MAX);
    size_t i;
    json_t *rule;
    json_array_foreach(given, i, rule)
        if (read_rule(request, rule, rules, err) < 0)
            return error_wrap(err, -EINVAL, "the rule '%.100s'", json_get_string(rule, "rule_id"));
    return 0;
}

/* That of the first secret in a header's value. A rule of ours keeps its id when the secret is gone. */
static json_t *render_reference(const struct request *request, const char *value)
{
    size_t size;
    const char *start = strstr(value, PLACEHOLDER_SECRET);
    if (!start || !placeholder_find(start, &size))
        return NULL;
    cleanup_free char *placeholder = xstrndup(start, size), *id = placeholder_name(placeholder, SECRET_BY_ID);
    if (id && strlen(id) == ID_SIZE - 1)
        return json_id("", id);
    const struct secret_record *secret = secrets_behind(engine_secrets(request->engine), request->tenant, placeholder);
    return secret ? json_id("", secret->id) : NULL;
}

static json_t *render_rule(const struct request *request, const json_t *rule, size_t index)
{
    cleanup_json json_t *bindings = json_array();
    const char *name;
    json_t *value, *reference;
    json_object_foreach(json_object_get(rule, "headers"), name, value)
        if ((reference = render_reference(request, json_string_value(value))))
            json_array_append_new(bindings,
                                  json_pack("{s:s, s:o}", "header_name", name, "credential_reference_id", reference));
    struct target host;
    if (json_array_size(bindings) == 0 || target_parse(json_get_string(rule, "host"), &host, NULL) < 0)
        return NULL;
    json_t *destination = json_pack("{s:s+, s:i, s:s*}", "exact_host", host.kind == TARGET_BELOW ? "*" : "", host.name,
                                    "port", target_has_port(&host, HTTPS_PORT) ? HTTPS_PORT : host.first_port,
                                    "path_prefix", json_get_string(rule, "path_prefix"));
    target_done(&host);
    return json_pack("{s:o, s:o, s:O, s:o}", "rule_id",
                     json_copy(json_object_get(rule, "id")) ?: json_sprintf("e2b-%zu", index + 1), "destination",
                     destination, "credential_header_bindings", bindings, "supported_http_methods",
                     json_deep_copy(json_object_get(rule, "methods")) ?: json_pack("[sss]", "GET", "POST", "HEAD"));
}

json_t *credential_rules_render(const struct request *request, const json_t *rules)
{
    json_t *list = json_array(), *rendered;
    for (size_t i = 0; i < json_array_size(rules); i++)
        if ((rendered = render_rule(request, json_array_get(rules, i), i)))
            json_array_append_new(list, rendered);
    return list;
}
