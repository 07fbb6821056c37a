#include "common/encoding.h"

#include <ctype.h>

static const char base64_digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
static const char hex_digits[] = "0123456789abcdef";

static void base64_encode_group(char *out, const uint8_t *in)
{
    uint32_t bits = (uint32_t)in[0] << 16 | (uint32_t)in[1] << 8 | in[2];
    out[0] = base64_digits[bits >> 18];
    out[1] = base64_digits[bits >> 12 & 63];
    out[2] = base64_digits[bits >> 6 & 63];
    out[3] = base64_digits[bits & 63];
}

void base64_encode(struct buf *out, const void *data, size_t size)
{
    size_t encoded = (size + 2) / 3 * 4;
    char *next = buf_reserve(out, encoded);
    const uint8_t *in = data;
    for (; size >= 3; size -= 3, in += 3, next += 4)
        base64_encode_group(next, in);
    if (size > 0) {
        uint8_t last[3] = {0};
        memcpy(last, in, size);
        base64_encode_group(next, last);
        memset(next + size + 1, '=', 3 - size);
    }
    out->size += encoded;
}

/* A table, since no branch can be predicted on compressed data. It holds one more than each value, and else 0. */
static int base64_value(char c)
{
    /* clang-format off */
    static const uint8_t values[UINT8_MAX + 1] = {
        ['A'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26,
        ['a'] = 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52,
        ['0'] = 53, 54, 55, 56, 57, 58, 59, 60, 61, 62,
        ['+'] = 63, ['-'] = 63, ['/'] = 64, ['_'] = 64,
    };
    /* clang-format on */
    return values[(uint8_t)c] - 1;
}

int base64_decode(struct buf *out, const char *text, size_t size)
{
    for (int padding = 0; padding < 2 && size > 0 && text[size - 1] == '='; padding++)
        size--;
    if (size % 4 == 1)
        return -EINVAL;

    char *decoded = buf_reserve(out, size / 4 * 3 + 2);
    size_t count = 0;
    uint32_t bits = 0, held = 0;
    for (size_t i = 0; i < size; i++) {
        int value = base64_value(text[i]);
        if (value < 0)
            return -EINVAL;
        bits = bits << 6 | (uint32_t)value;
        held += 6;
        if (held >= 8) {
            held -= 8;
            decoded[count++] = (char)(bits >> held);
        }
    }
    out->size += count;
    return 0;
}

char *hex_encode(char *text, const void *data, size_t size)
{
    const uint8_t *in = data;
    for (size_t i = 0; i < size; i++) {
        text[2 * i] = hex_digits[in[i] >> 4];
        text[2 * i + 1] = hex_digits[in[i] & 15];
    }
    text[2 * size] = '\0';
    return text;
}

char *hex_random(char *text, size_t array_size)
{
    random_bytes(text, array_size - 1);
    for (size_t i = 0; i < array_size - 1; i++)
        text[i] = hex_digits[text[i] & 15];
    text[array_size - 1] = '\0';
    return text;
}

bool hex_valid(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, hex_digits) == digits;
}

void url_encode(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text))
            buf_append(out, text, 1);
        else
            buf_printf(out, "%%%02X", (unsigned char)*text);
    }
}

char *url_decode(const char *text, size_t size, bool form)
{
    cleanup_free char *decoded = xzalloc(size + 1);
    char *next = decoded;
    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        if (c == '+' && form) {
            c = ' ';
        } else if (c == '%') {
            if (size - i < 3 || !isxdigit((unsigned char)text[i + 1]) || !isxdigit((unsigned char)text[i + 2]))
                return NULL;
            c = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        if (c == '\0')
            return NULL;
        *next++ = c;
    }
    return TAKE(decoded);
}

int query_parse(const char *query, char ***ret)
{
    cleanup_strv char **pairs = NULL;
    for (int count = 0; !isempty(query); count++) {
        size_t size = strcspn(query, "&"), name_size = strcspn(query, "=&");
        size_t value_start = MIN(name_size + 1, size);
        cleanup_free char *name = url_decode(query, name_size, true);
        cleanup_free char *value = url_decode(query + value_start, size - value_start, true);
        if (!name || !value || count >= 256)
            return -EINVAL;
        if (size > 0) {
            strv_push(&pairs, TAKE(name));
            strv_push(&pairs, TAKE(value));
        }
        query += size + (query[size] == '&');
    }
    *ret = TAKE(pairs);
    return 0;
}

const char *query_get(char *const *query, const char *name)
{
    for (; query && *query; query += 2)
        if (streq(query[0], name))
            return query[1];
    return NULL;
}

/* The size of the character at `text`, or 0 if it is malformed, overlong, a surrogate or out of range. */
static size_t utf8_character(const uint8_t *text, size_t size)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return 1;
    size_t count = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));
    if (count < 2 || count > 4 || count > size)
        return 0;
    uint32_t code = text[0] & (0x7fU >> count);
    for (size_t i = 1; i < count; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    return code >= least[count] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? count : 0;
}

void utf8_repair(struct buf *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size;) {
        size_t count = utf8_character((const uint8_t *)text + i, size - i);
        if (count > 0)
            buf_append(out, text + i, count);
        else
            buf_puts(out, "\xef\xbf\xbd");
        i += MAX(count, 1);
    }
}
