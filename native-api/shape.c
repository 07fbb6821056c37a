#include "native-api/shape.h"

static int check_object(json_t *object, const char *path, const struct field *fields, bool strict, char **ret_field,
                        struct error *err);

static int check_string(const json_t *value, const char *path, const char *choices, struct error *err)
{
    const char *text = json_string_value(value);
    if (!text)
        return error_say(err, EDOM, "'%s' must be a string", path);
    if (strlen(text) != json_string_length(value))
        return error_say(err, EINVAL, "'%s' must not hold a NUL", path);
    if (choices && (strchr(text, ' ') || !words_contain(choices, text)))
        return error_say(err, EDOM, "'%s' must be one of: %s", path, choices);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as our own tables. */
static int check_item(json_t *item, const char *path, const struct field *field, struct error *err)
{
    if (field->type == FIELD_OBJECTS)
        return check_object(item, path, field->fields, field->flags & FIELD_STRICT, NULL, err);
    return check_string(item, path, field->choices, err);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int check_items(json_t *value, const char *path, const struct field *field, struct error *err)
{
    bool map = field->type == FIELD_STRING_MAP;
    if (map ? !json_is_object(value) : !json_is_array(value))
        return error_say(err, EDOM, "'%s' must be an %s", path, map ? "object" : "array");
    char item_path[256];
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(value); i++) {
        snprintf(item_path, sizeof(item_path), "%.200s[%zu]", path, i);
        r = check_item(json_array_get(value, i), item_path, field, err);
    }
    for (void *at = json_object_iter(value); r == 0 && at; at = json_object_iter_next(value, at)) {
        snprintf(item_path, sizeof(item_path), "%.150s.%.100s", path, json_object_iter_key(at));
        r = check_item(json_object_iter_value(at), item_path, field, err);
    }
    return r;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int check_value(json_t *value, const char *path, const struct field *field, struct error *err)
{
    switch (field->type) {
    case FIELD_BOOL:
        return json_is_boolean(value) ? 0 : error_say(err, EDOM, "'%s' must be true or false", path);
    case FIELD_COUNT:
        return json_is_integer(value) && json_integer_value(value) >= 0
                   ? 0
                   : error_say(err, EDOM, "'%s' must be a whole number that is not negative", path);
    case FIELD_STRING:
        return check_item(value, path, field, err);
    default:
        return check_items(value, path, field, err);
    }
}

static int drop_others(json_t *object, const char *path, const struct field *fields, bool strict, struct error *err)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value) {
        const struct field *field = fields;
        while (field->name && !streq(field->name, key))
            field++;
        if (!field->name && strict)
            return error_say(err, EDOM, "'%s%s%.100s' is not a known field", path, isempty(path) ? "" : ".", key);
        if (!field->name || json_is_null(value))
            json_object_del(object, key);
    }
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int check_object(json_t *object, const char *path, const struct field *fields, bool strict, char **ret_field,
                        struct error *err)
{
    if (!json_is_object(object))
        return isempty(path) ? error_say(err, EDOM, "the body must be an object")
                             : error_say(err, EDOM, "'%s' must be an object", path);
    int r = fields ? drop_others(object, path, fields, strict, err) : 0;
    for (const struct field *field = fields; r == 0 && field && field->name; field++) {
        char field_path[256];
        snprintf(field_path, sizeof(field_path), "%.200s%s%.50s", path, isempty(path) ? "" : ".", field->name);
        json_t *value = json_object_get(object, field->name);
        if (value && field->type == FIELD_OBJECT)
            r = check_object(value, field_path, field->fields, field->flags & FIELD_STRICT, ret_field, err);
        else if (value)
            r = check_value(value, field_path, field, err);
        else if (field->flags & FIELD_REQUIRED)
            r = error_say(err, EDOM, "'%s' is required", field_path);
        if (r < 0 && ret_field && !*ret_field)
            *ret_field = xstrdup(field_path);
    }
    return r;
}

int shape_check(json_t *object, const struct field *fields, bool strict, char **ret_field, struct error *err)
{
    return check_object(object, "", fields, strict, ret_field, err);
}
