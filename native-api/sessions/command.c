#include "native-api/sessions/command.h"

#include "native-api/values.h"

#define ARGUMENTS_MAX 4096
#define ARGUMENT_BYTES_MAX 262144
#define DIRECTORY_MAX 4096
#define USER_MAX 255
#define TIMEOUT_DIGITS_MAX 9

static const struct field size_fields[] = {
    {.name = "cols", .type = FIELD_COUNT, .flags = FIELD_REQUIRED},
    {.name = "rows", .type = FIELD_COUNT, .flags = FIELD_REQUIRED},
    {0},
};

const struct field exec_fields[] = {
    {.name = "command", .type = FIELD_STRINGS, .flags = FIELD_REQUIRED},
    {.name = "cwd", .type = FIELD_STRING},
    {.name = "env", .type = FIELD_STRING_MAP},
    {.name = "user", .type = FIELD_STRING},
    {.name = "timeout", .type = FIELD_STRING},
    {.name = "stdin", .type = FIELD_BOOL},
    {.name = "pty", .type = FIELD_OBJECT, .fields = size_fields},
    {0},
};

const struct field terminal_fields[] = {
    {.name = "command", .type = FIELD_STRINGS},
    {.name = "cwd", .type = FIELD_STRING},
    {.name = "env", .type = FIELD_STRING_MAP},
    {.name = "size", .type = FIELD_OBJECT, .fields = size_fields},
    {0},
};

bool is_terminal_size(const json_t *size)
{
    int64_t columns = json_get_count(size, "cols", 0), rows = json_get_count(size, "rows", 0);
    return columns >= 1 && columns <= UINT16_MAX && rows >= 1 && rows <= UINT16_MAX;
}

static int check_arguments(struct request *request, const json_t *arguments, struct error *err)
{
    size_t i, bytes = 0;
    const json_t *argument;
    json_array_foreach(arguments, i, argument)
        bytes += json_string_length(argument) + 1;
    if (json_array_size(arguments) > ARGUMENTS_MAX)
        return refuse_field(request, "command", err, "'command' may have at most %d entries", ARGUMENTS_MAX);
    if (bytes > ARGUMENT_BYTES_MAX)
        return refuse_field(request, "command", err,
                            "'command' may have at most %d bytes, counting a separator after each entry",
                            ARGUMENT_BYTES_MAX);
    if (bytes > 0 && isempty(json_string_value(json_array_get(arguments, 0))))
        return refuse_field(request, "command", err, "the first entry of 'command' must name a program");
    return 0;
}

static int read_command(struct request *request, const char *size_key, json_t **ret, struct error *err)
{
    const json_t *body = request->body;
    json_t *arguments = json_object_get(body, "command"), *variables = json_object_get(body, "env");
    json_t *directory = json_object_get(body, "cwd"), *user = json_object_get(body, "user");
    json_t *size = json_object_get(body, size_key);
    const char *duration = json_get_string(body, "timeout");
    int64_t timeout = 0;
    if (check_arguments(request, arguments, err) < 0)
        return -EINVAL;
    if (blame_field(request, "env", variables_check(variables, err)) < 0)
        return -EINVAL;
    if (json_string_length(directory) > DIRECTORY_MAX)
        return refuse_field(request, "cwd", err, "'cwd' may have at most %d bytes", DIRECTORY_MAX);
    if (json_string_length(user) > USER_MAX)
        return refuse_field(request, "user", err, "'user' may have at most %d bytes", USER_MAX);
    if (size && !is_terminal_size(size))
        return refuse_field(request, size_key, err, "'cols' and 'rows' must be from 1 to %d", UINT16_MAX);
    if (duration && strspn(duration, "0123456789") > TIMEOUT_DIGITS_MAX)
        return refuse_field(request, "timeout", err, "'timeout' may have at most %d digits before its point",
                            TIMEOUT_DIGITS_MAX);
    if (duration && blame_field(request, "timeout", duration_parse("timeout", duration, &timeout, err)) < 0)
        return -EINVAL;
    *ret = json_pack("{s:O*, s:O*, s:O*, s:O*, s:o*, s:b, s:O*}", "argv", arguments, "variables", variables, "cwd",
                     directory, "user", user, "timeout", timeout > 0 ? json_integer(timeout) : NULL, "stdin",
                     json_get_flag(body, "stdin", false), "terminal", size);
    return 0;
}

int command_read_exec(struct request *request, json_t **ret, struct error *err)
{
    if (json_array_size(json_object_get(request->body, "command")) == 0)
        return refuse_field(request, "command", err, "'command' must not be empty");
    return read_command(request, "pty", ret, err);
}

int command_read_terminal(struct request *request, json_t **ret, struct error *err)
{
    int r = read_command(request, "size", ret, err);
    if (r >= 0 && !json_object_get(*ret, "terminal"))
        json_object_set_new(*ret, "terminal", json_pack("{s:i, s:i}", "cols", 80, "rows", 24));
    return r;
}
