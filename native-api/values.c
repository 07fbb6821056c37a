#include "native-api/values.h"

#include <ctype.h>
#include <inttypes.h>

#include "engine/order/order.h"

#define UUID_FORM "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
#define DIGITS "0123456789"
#define DURATION_SIZE_MAX 24
#define DURATION_DIGITS_MAX 10

#define VARIABLES_MAX 256
#define VARIABLE_NAME_MAX 128
#define VARIABLE_VALUE_MAX 8192
#define VARIABLES_SIZE_MAX 65536
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS

/* A suspend goes by way of a pause, which its client must not take for the end. */
const char *public_state(const struct sandbox_record *sandbox)
{
    bool live = sandbox->state == STATE_RUNNING || sandbox->state == STATE_PAUSING || sandbox->state == STATE_PAUSED;
    bool saving = live && words_contain("suspend checkpoint", order_under_way(sandbox) ?: "none");
    return state_name(saving ? STATE_SUSPENDING : sandbox->state);
}

char *public_id(const char *prefix, const char *id, char text[static PUBLIC_ID_SIZE])
{
    snprintf(text, PUBLIC_ID_SIZE, "%s%s", prefix ?: "", id_format_uuid(id, (char[UUID_SIZE]){0}));
    return text;
}

json_t *json_id(const char *prefix, const char *id)
{
    return json_string(public_id(prefix, id, (char[PUBLIC_ID_SIZE]){0}));
}

int public_id_parse(const char *prefix, const char *text, char ret[static ID_SIZE], struct error *err)
{
    const char *uuid = startswith(text, prefix ?: "");
    if (!uuid || strlen(uuid) != strlen(UUID_FORM) || !id_parse_uuid(uuid, ret))
        return error_say(err, EINVAL, "'%.100s' is not an id of the form %s" UUID_FORM, text ?: "", prefix ?: "");
    return 0;
}

/* Of a unit, by the decimal digits after a point. Rounds up. */
static int64_t fraction_of(int64_t unit, const char *digits, size_t count)
{
    int64_t carry = 0;
    bool inexact = false;
    while (count-- > 0) {
        int64_t product = (digits[count] - '0') * unit + carry;
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    return carry + inexact;
}

int duration_parse(const char *field, const char *text, int64_t *ret, struct error *err)
{
    static const int64_t units[UINT8_MAX + 1] = {
        ['s'] = SECONDS(1), ['m'] = SECONDS(60), ['h'] = SECONDS(3600), ['d'] = SECONDS(86400)};
    size_t whole = strspn(text, DIGITS);
    const char *decimals = text + whole + (text[whole] == '.');
    size_t count = strspn(decimals, DIGITS);
    int64_t unit = units[(uint8_t)decimals[count]];
    bool valid = whole > 0 && whole <= DURATION_DIGITS_MAX && (count > 0 || text[whole] != '.') && unit > 0 &&
                 !decimals[count + 1] && strlen(text) <= DURATION_SIZE_MAX;
    int64_t duration = valid ? strtoll(text, NULL, 10) * unit + fraction_of(unit, decimals, count) : 0;
    if (duration == 0)
        return error_say(err, EINVAL, "'%s' must be a positive duration such as 30s, 1.5m, 2h or 7d", field);
    *ret = duration;
    return 0;
}

json_t *json_duration(int64_t duration)
{
    return json_sprintf("%" PRId64 "s", duration / 1000);
}

json_t *json_time_or_null(int64_t time)
{
    return time != 0 ? json_time(time) : json_null();
}

int variables_check(json_t *variables, struct error *err)
{
    if (json_object_size(variables) > VARIABLES_MAX)
        return error_say(err, EINVAL, "'env' can have %d entries", VARIABLES_MAX);
    size_t size = 0;
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value) {
        if (isempty(name) || isdigit((unsigned char)*name) || name[strspn(name, NAME_CHARACTERS)] ||
            strlen(name) > VARIABLE_NAME_MAX)
            return error_say(
                err, EINVAL,
                "'%.150s' in 'env' is not a name: use at most %d letters, digits and '_', and no digit first", name,
                VARIABLE_NAME_MAX);
        if (json_string_length(value) > VARIABLE_VALUE_MAX)
            return error_say(err, EINVAL, "'env.%s' is longer than %d bytes", name, VARIABLE_VALUE_MAX);
        size += strlen(name) + json_string_length(value);
    }
    return size > VARIABLES_SIZE_MAX ? error_say(err, EINVAL, "'env' is larger than %d bytes", VARIABLES_SIZE_MAX) : 0;
}
