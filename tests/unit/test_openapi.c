/* openapi.json and the route tables must say the same. Each test collects every disagreement before it fails. */
#include <ctype.h>

#include "native-api/discovery.h"
#include "native-api/request.h"
#include "support.h"

static json_t *document;
static struct buf faults;

static void expect(bool agreed, const char *where, const char *what)
{
    if (!agreed)
        buf_printf(&faults, " %s: %s.", where, what);
}

static void require_agreement(void)
{
    if (faults.size > 0)
        fail_at(__FILE__, __LINE__, "openapi.json and the routes disagree:%s", buf_string(&faults));
}

static json_t *load_paths(void)
{
    struct error err;
    require_ok(discovery_load(&document, &err), err);
    return json_object_get(document, "paths");
}

static json_t *resolve(json_t *value)
{
    const char *reference = json_get_string(value, "$ref");
    if (!reference)
        return value;
    cleanup_free char *steps = xstrdup(startswith(reference, "#/"));
    value = document;
    for (char *rest = steps; rest;)
        value = json_object_get(value, strsep(&rest, "/"));
    if (!value)
        fail_at(__FILE__, __LINE__, "%s leads nowhere", reference);
    return value;
}

static json_t *member(json_t *object, const char *key)
{
    return resolve(json_object_get(object, key));
}

static bool has_string(json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq(json_string_value(json_array_get(array, i)), text))
            return true;
    return false;
}

/* A route for any method is described once, as a GET. */
static json_t *operation_of(const struct route *route)
{
    json_t *path = member(member(document, "paths"), route->pattern);
    bool any = streq(route->method, "*");
    if (any != json_is_true(member(path, "x-any-method")))
        return NULL;
    cleanup_free char *method = xstrdup(any ? "GET" : route->method);
    for (char *c = method; *c; c++)
        *c = (char)tolower(*c);
    return member(path, method);
}

static bool is_routed(const json_t *operation)
{
    for (const struct route *const *table = route_tables; *table; table++)
        for (const struct route *route = *table; route->method; route++)
            if (operation_of(route) == operation)
                return true;
    return false;
}

static bool has_type(json_t *schema, const char *type)
{
    const char *given = json_object_get(schema, "enum") ? "string" : json_get_string(schema, "type");
    return given && streq(given, type);
}

static bool has_choices(json_t *schema, const char *choices)
{
    json_t *words = member(schema, "enum");
    size_t count = 1;
    for (const char *c = choices; *c; c++)
        count += *c == ' ';
    for (size_t i = 0; i < json_array_size(words); i++)
        if (!words_contain(choices, json_string_value(json_array_get(words, i))))
            return false;
    return json_array_size(words) == count;
}

static const struct {
    const char *type, *contents, *content_type;
} schema_types[] = {
    [FIELD_STRING] = {.type = "string"},
    [FIELD_BOOL] = {.type = "boolean"},
    [FIELD_COUNT] = {.type = "integer"},
    [FIELD_STRINGS] = {"array", "items", "string"},
    [FIELD_STRING_MAP] = {"object", "additionalProperties", "string"},
    [FIELD_OBJECT] = {.type = "object"},
    [FIELD_OBJECTS] = {"array", "items", "object"},
};

/* Where SPACE answers 400 for what is missing, the router, whose answer would be 415 or 422, lets it pass. */
static bool handler_requires(const char *where)
{
    return streq(where, "POST /v1/sandboxes/{id}:rollback") ||
           streq(where, "POST /v1/sandboxes/{id}:rollback snapshot_name");
}

static void compare_object(const char *where, json_t *schema, const struct field *fields, bool strict);

static void compare_field(const char *where, json_t *schema, const struct field *field)
{
    expect(has_type(schema, schema_types[field->type].type), where, "its type");
    if (schema_types[field->type].contents) {
        schema = member(schema, schema_types[field->type].contents);
        expect(has_type(schema, schema_types[field->type].content_type), where, "the type of its contents");
    }
    if (field->choices)
        expect(has_choices(schema, field->choices), where, "its choices");
    if (field->fields)
        compare_object(where, schema, field->fields, field->flags & FIELD_STRICT);
}

static void compare_object(const char *where, json_t *schema, const struct field *fields, bool strict)
{
    expect(strict == json_is_false(member(schema, "additionalProperties")), where, "whether it takes other keys");
    cleanup_json json_t *unmatched = json_copy(member(schema, "properties"));
    for (const struct field *field = fields; field->name; field++) {
        cleanup_free char *here = xasprintf("%s %s", where, field->name);
        json_t *property = member(unmatched, field->name);
        expect(property, here, "not described");
        if (!property)
            continue;
        bool required = (field->flags & FIELD_REQUIRED) || handler_requires(here);
        expect(required == has_string(member(schema, "required"), field->name), here, "whether it is required");
        compare_field(here, property, field);
        json_object_del(unmatched, field->name);
    }
    const char *name;
    json_t *property;
    json_object_foreach(unmatched, name, property) {
        cleanup_free char *here = xasprintf("%s %s", where, name);
        expect(false, here, "not read");
    }
}

static void compare_body(const char *where, json_t *body, const struct route *route)
{
    expect(!body == !route->fields, where, "whether it has a body");
    if (!body || !route->fields)
        return;
    bool optional = (route->flags & ROUTE_BODY_OPTIONAL) && !handler_requires(where);
    expect(optional != json_is_true(member(body, "required")), where, "whether it needs its body");
    json_t *schema = member(member(member(body, "content"), "application/json"), "schema");
    compare_object(where, schema, route->fields, route->flags & ROUTE_STRICT);
}

static bool needs_key(json_t *operation)
{
    json_t *parameters = member(operation, "parameters");
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        json_t *parameter = resolve(json_array_get(parameters, i));
        if (streq(json_get_string(parameter, "name"), "Idempotency-Key"))
            return json_is_true(member(parameter, "required"));
    }
    return false;
}

static bool has_security(json_t *operation, const struct route *route)
{
    json_t *security = member(json_object_get(operation, "security") ? operation : document, "security");
    if (route->flags & ROUTE_DATA_PLANE)
        return member(json_array_get(security, 0), "attachToken");
    if (route->flags & ROUTE_PUBLIC)
        return json_array_size(security) == 0;
    return member(json_array_get(security, 0), "token");
}

TEST(openapi, every_route_is_described_as_it_is_served)
{
    load_paths();
    for (const struct route *const *table = route_tables; *table; table++)
        for (const struct route *route = *table; route->method; route++) {
            cleanup_free char *where = xasprintf("%s %s", route->method, route->pattern);
            json_t *operation = operation_of(route);
            expect(operation, where, "not described");
            if (!operation)
                continue;
            bool keyed = route->flags & ROUTE_KEYED;
            expect(keyed == needs_key(operation), where, "whether it needs an Idempotency-Key");
            expect(has_security(operation, route), where, "which token it needs");
            compare_body(where, member(operation, "requestBody"), route);
        }
    require_agreement();
}

TEST(openapi, every_operation_is_served_and_has_a_tier)
{
    json_t *paths = load_paths(), *path, *operation;
    const char *pattern, *method;
    require(json_object_size(paths) > 0);
    json_object_foreach(paths, pattern, path)
        json_object_foreach(path, method, operation) {
            if (!json_is_object(operation))
                continue;
            cleanup_free char *where = xasprintf("%s %s", method, pattern);
            const char *tier = json_get_string(operation, "x-tier");
            expect(is_routed(operation), where, "not served");
            expect(tier && words_contain("stable incubating hidden", tier), where, "no tier");
        }
    require_agreement();
}
