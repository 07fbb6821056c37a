/* Filling placeholders into a guest's request, in each syntax. A text changes only if the search finds one in it, and
 * JSON stays JSON whatever the value holds. */
#include "egress/gateway/swap.h"
#include "fuzz.h"

#define PLACEHOLDER "${e2b.secrets.a}"

static bool is_json(const char *text, size_t size)
{
    cleanup_json json_t *value = json_loadb(text, size, JSON_DECODE_ANY, NULL);
    return value;
}

static bool run(struct input input)
{
    cleanup_json json_t *values = json_pack("{s:s}", PLACEHOLDER, "\"&\\\n" PLACEHOLDER);
    bool any = false;
    for (enum syntax syntax = SYNTAX_RAW; syntax <= SYNTAX_JSON; syntax++) {
        struct swap_text text = {input.data, input.size, syntax};
        cleanup_json json_t *found = json_object();
        cleanup_buf struct buf filled = {0};
        swap_find(text, values, found);
        check(swap_fill(text, values, values, MIB(1), &filled) == 0);
        bool changed = filled.size != input.size || memcmp(buf_data(&filled), input.data, input.size) != 0;
        check(changed == (json_object_size(found) > 0));
        check(syntax != SYNTAX_JSON || !is_json(input.data, input.size) || is_json(buf_data(&filled), filled.size));
        any |= changed;
    }
    return any;
}

static const struct input seeds[] = {
    SEED("{\"a\":\"\\\\" PLACEHOLDER "\",\"b\":\"\\u0024{e2b.secrets.a\\u007d\"}"),
    SEED("a=%24%7Be2b.secrets.a%7d&b=%2"),
};

FUZZ_TARGET(swap)
