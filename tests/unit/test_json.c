#include "common/json.h"
#include "support.h"

static struct error err;

static json_t *parse(const char *text)
{
    json_t *object = NULL;
    require_ok(json_parse_object(text, strlen(text), &object, &err), err);
    return object;
}

TEST(json, no_text_is_an_empty_object)
{
    cleanup_json json_t *object = parse("");
    require(json_is_object(object) && json_object_size(object) == 0);
}

TEST(json, a_long_last_string_is_read_and_written_as_any_other)
{
    static const char *const around[][2] = {
        {"{\"a\":1,\"b\":\"", "\"}"},
        {"{\"b\":1,\"a\":2,\"b\":\"", "\"}"},
        {"{\"a\":1,\"b\":\"\\n", "\"}"},
        {"{\"b\":\"\",\"a,\\\"b\":\"", "\"}"},
        {"{\"a\":\"x,\"b\":\"", "\"}"},
        {"{\"a\":{\"a\":1,\"b\":\"", "\"}"},
        {"{\"a\":1,\"b\":\"\n", "\"}"},
        {"{\"a\":1,\"b\":\"", "\\\"}"},
        {"", "\"}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(around); i++) {
        cleanup_free char *text = xasprintf("%s%05000d%s", around[i][0], 1, around[i][1]);
        cleanup_json json_t *expected = json_loads(text, 0, NULL), *object = NULL;
        int r = json_parse_object(text, strlen(text), &object, &err);
        require(expected ? json_equal(object, expected) : r == -EINVAL);
        if (!expected)
            continue;
        cleanup_free char *dumped = json_dumps(expected, JSON_COMPACT);
        cleanup_buf struct buf written = {0};
        json_write(&written, expected);
        require(streq(buf_string(&written), dumped));
    }
}

TEST(json, only_a_whole_object_parses)
{
    json_t *object = NULL;
    require_error(json_parse_object("[]", 2, &object, &err), err, EINVAL, "expected a JSON object");
    require_error(json_parse_object("{\"a\":\"\\u0000\"}", 14, &object, &err), err, EINVAL,
                  "JSON strings must not hold NUL characters");
    cleanup_buf struct buf deep = {0};
    for (int i = 0; i < 100000; i++)
        buf_puts(&deep, "{\"a\":");
    for (const char *const *text = (const char *const[]){"{", "{}{}", "{\"a\":\"\xff\"}", buf_string(&deep), NULL};
         *text; text++) {
        require_int(json_parse_object(*text, strlen(*text), &object, &err), -EINVAL);
        require(startswith(err.message, "malformed JSON at byte "));
    }
    require(!object);
}

TEST(json, values_are_counted_without_being_parsed)
{
    const char *text = "{\"a\": [1, \"[,{\\\",,\\\\\", 3]}";
    require(json_has_more_values(text, strlen(text), 4));
    require(!json_has_more_values(text, strlen(text), 5));
}

TEST(json, absent_and_null_members_leave_the_default)
{
    cleanup_json json_t *object = parse("{\"null\": null}");
    for (const char *const *key = (const char *const[]){"null", "absent", NULL}; *key; key++) {
        const char *text = "default";
        bool flag = true;
        int64_t number = 7;
        json_t *value = NULL;
        require_int(json_read_string(object, *key, &text, &err), 0);
        require_int(json_read_bool(object, *key, &flag, &err), 0);
        require_int(json_read_int(object, *key, 0, 1, &number, &err), 0);
        require_int(json_read_string_array(object, *key, &value, &err), 0);
        require_int(json_read_variables(object, *key, &value, &err), 0);
        require(streq(text, "default") && flag && number == 7 && !value);
    }
}

TEST(json, readers_hand_out_members_of_their_type)
{
    cleanup_json json_t *object = parse("{\"s\": \"x\", \"b\": false, \"m\": {\"A\": \"1\"}, \"a\": [\"x\"]}");
    const char *text = NULL;
    bool flag = true;
    json_t *value = NULL;
    require(json_read_string(object, "s", &text, &err) == 1 && streq(text, "x"));
    require(json_read_bool(object, "b", &flag, &err) == 1 && !flag);
    require(json_read_variables(object, "m", &value, &err) == 1 && value == json_object_get(object, "m"));
    require(json_read_string_array(object, "a", &value, &err) == 1 && value == json_object_get(object, "a"));
}

TEST(json, a_wrong_type_names_the_field)
{
    cleanup_json json_t *object = parse("{\"n\": 1, \"m\": {\"k\": 1}, \"a\": [\"x\", null]}");
    const char *text;
    bool flag;
    json_t *value;
    require_error(json_read_string(object, "n", &text, &err), err, EINVAL, "'n' must be a string");
    require_error(json_read_bool(object, "n", &flag, &err), err, EINVAL, "'n' must be true or false");
    require_error(json_read_object(object, "a", &value, &err), err, EINVAL, "'a' must be an object");
    require_error(json_read_string_array(object, "m", &value, &err), err, EINVAL, "'m' must be an array");
    require_error(json_read_string_array(object, "a", &value, &err), err, EINVAL, "'a' must hold only strings");
    require_error(json_read_string_map(object, "m", &value, &err), err, EINVAL,
                  "'m' must hold only strings, and 'k' is not one");
}

TEST(json, numbers_are_whole_and_in_range)
{
    cleanup_json json_t *good = parse("{\"least\": -5, \"most\": 60.0}");
    int64_t number = 0;
    require(json_read_int(good, "least", -5, 60, &number, &err) == 1 && number == -5);
    require(json_read_int(good, "most", -5, 60, &number, &err) == 1 && number == 60);
    for (const char *const *value = (const char *const[]){"-6", "61", "1.5", "1e300", "\"1\"", "true", NULL}; *value;
         value++) {
        cleanup_free char *text = xasprintf("{\"n\": %s}", *value);
        cleanup_json json_t *bad = parse(text);
        require_error(json_read_int(bad, "n", -5, 60, &number, &err), err, EINVAL,
                      "'n' must be a whole number from -5 to 60");
    }
}

TEST(json, variables_must_fit_an_environment)
{
    cleanup_free char *text =
        xasprintf("{\"equals\": {\"A=B\": \"\"}, \"empty\": {\"\": \"\"}, \"fits\": {\"A\": \"%*s\"},"
                  "\"long\": {\"AB\": \"%*s\"}}",
                  (int)KIB(128) - 3, "", (int)KIB(128) - 3, "");
    cleanup_json json_t *object = parse(text);
    json_t *value;
    require_int(json_read_variables(object, "fits", &value, &err), 1);
    require_int(json_read_variables(object, "empty", &value, &err), -EINVAL);
    require_error(json_read_variables(object, "equals", &value, &err), err, EINVAL,
                  "'equals' holds 'A=B', which cannot name a variable");
    require_error(json_read_variables(object, "long", &value, &err), err, EINVAL,
                  "'long' holds 'AB', which is longer than 128 KiB");
}

TEST(json, any_file_name_and_time_can_be_written)
{
    cleanup_json json_t *value = json_pack("[o, o]", json_text("a\xff\n"), json_time(1));
    cleanup_buf struct buf text = {0};
    json_write(&text, value);
    require_text(buf_string(&text), "[\"a\xef\xbf\xbd\\n\",\"1970-01-01T00:00:00.001Z\"]");
}
