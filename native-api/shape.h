/* What a body must look like before a handler sees it. JSON of another shape is -EDOM; whether its values make sense is
 * for the handler to say. A null counts as absent, and is removed. */
#pragma once

#include "common/json.h"

enum field_type {
    FIELD_STRING, /* Without a NUL, which is -EINVAL. */
    FIELD_BOOL,
    FIELD_COUNT, /* An integer that is not negative. */
    FIELD_STRINGS,
    FIELD_STRING_MAP,
    FIELD_OBJECT,  /* With `fields`, or with any if that is NULL. */
    FIELD_OBJECTS, /* An array of such. */
};

enum field_flag {
    FIELD_REQUIRED = 1 << 0,
    FIELD_STRICT = 1 << 1 /* Its objects may have no other keys. */
};

struct field {
    const char *name; /* A list ends with NULL. */
    enum field_type type;
    unsigned flags;
    const struct field *fields;
    const char *choices; /* For strings: the only words allowed, with one space between each two. Or NULL. */
};

/* Removes the keys that `fields` lacks, unless it is strict. A failure may set *ret_field, which must be NULL, to
 * the path of the field at fault, such as "resources.vcpu". That stops at an array or a map. */
int shape_check(json_t *object, const struct field *fields, bool strict, char **ret_field, struct error *err);

/* For what has been checked. */
static inline int64_t json_get_count(const json_t *object, const char *key, int64_t otherwise)
{
    const json_t *value = json_object_get(object, key);
    return value ? json_integer_value(value) : otherwise;
}

static inline bool json_get_flag(const json_t *object, const char *key, bool otherwise)
{
    const json_t *value = json_object_get(object, key);
    return value ? json_is_true(value) : otherwise;
}
