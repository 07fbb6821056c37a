#include "common/json.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"

#define BULK_MIN 4096

bool json_has_more_values(const char *text, size_t size, size_t limit)
{
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; size > limit && i < size && count <= limit; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return count > limit;
}

/* Where the characters before `end` begin that stand for themselves in a string. */
static const char *plain_run(const char *start, const char *end)
{
    while (end > start && (uint8_t)(end[-1] - ' ') <= '~' - ' ' && end[-1] != '"' && end[-1] != '\\')
        end--;
    return end;
}

/* jansson takes a string a character at a time, which is most of the cost of data in base64. So if an object ends with
 * ,"key":"much plain text"} it gets all but that text. Returns NULL for any other, also for one that is malformed. */
static json_t *parse_with_bulk(const char *text, size_t size)
{
    if (size < BULK_MIN || memcmp(text + size - 2, "\"}", 2) != 0)
        return NULL;
    const char *end = text + size - 2, *bulk = plain_run(text, end);
    if (end - bulk < BULK_MIN || bulk - text < 3 || memcmp(bulk - 3, "\":\"", 3) != 0)
        return NULL;
    const char *key = plain_run(text, bulk - 3);
    if (key - text < 2 || memcmp(key - 2, ",\"", 2) != 0)
        return NULL;
    cleanup_buf struct buf rest = {0};
    buf_append(&rest, text, (size_t)(bulk - text));
    buf_puts(&rest, "\"}");
    json_t *object = json_loadb(buf_data(&rest), rest.size, 0, NULL);
    cleanup_free char *name = xstrndup(key, (size_t)(bulk - 3 - key));
    json_string_setn_nocheck(json_object_get(object, name), bulk, (size_t)(end - bulk));
    return object;
}

int json_parse_object(const char *text, size_t size, json_t **ret, struct error *err)
{
    json_error_t problem = {0};
    cleanup_json json_t *value = size > 0 ? parse_with_bulk(text, size) : json_object();
    value = value ?: json_loadb(text, size, JSON_DECODE_ANY, &problem);
    if (!value && json_error_code(&problem) == json_error_null_character)
        return error_say(err, EINVAL, "JSON strings must not hold NUL characters");
    if (!value)
        return error_say(err, EINVAL, "malformed JSON at byte %d: %s", problem.position, problem.text);
    if (!json_is_object(value))
        return error_say(err, EINVAL, "expected a JSON object");
    *ret = TAKE(value);
    return 0;
}

static int write_piece(const char *piece, size_t size, void *out)
{
    buf_append(out, piece, size);
    return 0;
}

/* The reverse of parse_with_bulk(). Returns false if the value is not of that shape. */
static bool write_with_bulk(struct buf *out, json_t *object)
{
    void *last = NULL;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        last = member;
    const char *bulk = json_string_value(json_object_iter_value(last));
    size_t size = json_string_length(json_object_iter_value(last));
    if (size < BULK_MIN || plain_run(bulk, bulk + size) != bulk)
        return false;
    cleanup_json json_t *rest = json_copy(object);
    json_object_set_new(rest, json_object_iter_key(last), json_string(""));
    json_write(out, rest);
    out->size -= strlen("\"}");
    buf_append(out, bulk, size);
    buf_puts(out, "\"}");
    return true;
}

void json_write(struct buf *out, const json_t *value)
{
    if (!write_with_bulk(out, (json_t *)value))
        json_dump_callback(value, write_piece, out, JSON_COMPACT | JSON_ENCODE_ANY);
}

json_t *json_text_sized(const char *text, size_t size)
{
    json_t *string = json_stringn(text, size);
    if (string)
        return string;
    cleanup_buf struct buf repaired = {0};
    utf8_repair(&repaired, text, size);
    return json_stringn(buf_data(&repaired), repaired.size);
}

json_t *json_text(const char *text)
{
    return json_text_sized(text, strlen(text));
}

json_t *json_time(int64_t time)
{
    char text[DATE_SIZE];
    return json_string(rfc3339_format(time, text));
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

bool json_reads_as(const json_t *value, const char *text)
{
    cleanup_free char *written = !value || json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    return streq(written ?: json_string_value(value), text);
}

int json_refuse_others(json_t *object, const char *path, const char *served, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value)
        if (!json_is_null(value) && !words_contain(served, name))
            return error_say(err, EINVAL, "this release of alcove does not support the field '%s%.100s'", path, name);
    return 0;
}

static int read_member(const json_t *object, const char *key, json_type type, const char *expected, json_t **ret,
                       struct error *err)
{
    json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return 0;
    if ((json_is_false(value) ? JSON_TRUE : json_typeof(value)) != type)
        return error_say(err, EINVAL, "'%s' must be %s", key, expected);
    *ret = value;
    return 1;
}

int json_read_string(const json_t *object, const char *key, const char **ret, struct error *err)
{
    json_t *value;
    int r = read_member(object, key, JSON_STRING, "a string", &value, err);
    if (r > 0)
        *ret = json_string_value(value);
    return r;
}

int json_read_bool(const json_t *object, const char *key, bool *ret, struct error *err)
{
    json_t *value;
    int r = read_member(object, key, JSON_TRUE, "true or false", &value, err);
    if (r > 0)
        *ret = json_is_true(value);
    return r;
}

int json_read_int(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *ret, struct error *err)
{
    json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return 0;
    /* Python writes a computed 60 as 60.0. */
    double number = json_number_value(value);
    if (!json_is_number(value) || number < (double)min || number > (double)max || number != (double)(int64_t)number)
        return error_say(err, EINVAL, "'%s' must be a whole number from %" PRId64 " to %" PRId64, key, min, max);
    *ret = (int64_t)number;
    return 1;
}

int json_read_object(const json_t *object, const char *key, json_t **ret, struct error *err)
{
    return read_member(object, key, JSON_OBJECT, "an object", ret, err);
}

int json_read_string_map(const json_t *object, const char *key, json_t **ret, struct error *err)
{
    json_t *map, *value;
    int r = json_read_object(object, key, &map, err);
    if (r <= 0)
        return r;
    const char *name;
    json_object_foreach(map, name, value)
        if (!json_is_string(value))
            return error_say(err, EINVAL, "'%s' must hold only strings, and '%s' is not one", key, name);
    *ret = map;
    return 1;
}

int json_read_string_array(const json_t *object, const char *key, json_t **ret, struct error *err)
{
    json_t *array, *value;
    int r = read_member(object, key, JSON_ARRAY, "an array", &array, err);
    if (r <= 0)
        return r;
    size_t i;
    json_array_foreach(array, i, value)
        if (!json_is_string(value))
            return error_say(err, EINVAL, "'%s' must hold only strings", key);
    *ret = array;
    return 1;
}

int json_read_variables(const json_t *object, const char *key, json_t **ret, struct error *err)
{
    json_t *map, *value;
    int r = json_read_string_map(object, key, &map, err);
    if (r <= 0)
        return r;
    const char *name;
    json_object_foreach(map, name, value) {
        if (isempty(name) || strchr(name, '='))
            return error_say(err, EINVAL, "'%s' holds '%s', which cannot name a variable", key, name);
        /* execve() refuses a longer entry, so no command would start. */
        if (strlen(name) + json_string_length(value) + 2 > KIB(128))
            return error_say(err, EINVAL, "'%s' holds '%s', which is longer than 128 KiB", key, name);
    }
    *ret = map;
    return 1;
}
