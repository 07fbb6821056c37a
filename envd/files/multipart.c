#include "envd/files/multipart.h"

#include <strings.h>

#define PART_HEAD_MAX KIB(32)
#define DISPOSITION "Content-Disposition:"

/* Form encoders write these three as percent escapes, and leave every other "%" alone. */
static char unescape(const char **text)
{
    static const struct {
        const char *escape;
        char character;
    } escapes[] = {{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\\", '\\'}};

    for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
        const char *rest = startswith(*text, escapes[i].escape);
        if (rest) {
            *text = rest;
            return escapes[i].character;
        }
    }
    /* Older ones write \" for a quote. Before ";" or the end, it is a backslash and the closing quote. */
    if (startswith(*text, "\\\"") && !strchr(";", (*text)[2]))
        (*text)++;
    return *(*text)++;
}

/* Finds key=value or key="value" among a header's parameters. */
static char *find_parameter(const char *header, const char *key)
{
    for (const char *next = strchr(header, ';'); next; next = strchr(next, ';')) {
        next += strspn(next, "; \t");
        size_t key_size = strcspn(next, "=;");
        bool wanted = key_size == strlen(key) && strncasecmp(next, key, key_size) == 0;
        next += key_size;
        if (*next != '=')
            continue;

        cleanup_buf struct buf value = {0};
        if (*++next == '"') {
            for (next++; *next && *next != '"';)
                buf_append(&value, &(char){unescape(&next)}, 1);
        } else {
            buf_append(&value, next, strcspn(next, "; \t"));
        }
        if (wanted)
            return buf_take_string(&value);
    }
    return NULL;
}

int multipart_init(struct multipart *multipart, const char *content_type, struct error *err)
{
    cleanup_free char *boundary = find_parameter(content_type, "boundary");
    if (isempty(boundary) || strlen(boundary) > 200)
        return error_say(err, EINVAL, "multipart/form-data needs a boundary of 1 to 200 characters");
    *multipart = (struct multipart){.delimiter = xasprintf("\r\n--%s", boundary)};
    buf_puts(&multipart->in, "\r\n"); /* So that the first boundary looks like the others. */
    return 0;
}

void multipart_done(struct multipart *multipart)
{
    buf_done(&multipart->in);
    free(multipart->name);
    free(multipart->filename);
    free(multipart->delimiter);
}

/* How much of `in` is surely content: up to the delimiter, or to a tail that could be the start of one. */
static size_t measure_content(const struct multipart *multipart, bool *ret_delimited)
{
    const char *data = buf_data(&multipart->in);
    size_t size = multipart->in.size, delimiter_size = strlen(multipart->delimiter);
    const char *found = memmem(data, size, multipart->delimiter, delimiter_size);
    *ret_delimited = found;
    if (found)
        return (size_t)(found - data);
    size_t tail = MIN(size, delimiter_size - 1);
    while (tail > 0 && memcmp(data + size - tail, multipart->delimiter, tail) != 0)
        tail--;
    return size - tail;
}

static int read_part_head(struct multipart *multipart, struct error *err)
{
    struct buf *in = &multipart->in;
    if (in->size >= 2 && memcmp(buf_data(in), "--", 2) == 0) {
        multipart->state = MULTIPART_EPILOGUE;
        return MULTIPART_END;
    }
    const char *end = memmem(buf_data(in), MIN(in->size, PART_HEAD_MAX), "\r\n\r\n", 4);
    if (!end)
        return in->size < PART_HEAD_MAX ? MULTIPART_MORE : error_say(err, EINVAL, "a part's headers are too large");

    size_t size = (size_t)(end - buf_data(in));
    cleanup_free char *head = xstrndup(buf_data(in), size);
    buf_consume(in, size + 4);
    free(TAKE(multipart->name));
    free(TAKE(multipart->filename));
    for (char *rest = head, *line; !multipart->name && !multipart->filename && (line = strsep(&rest, "\r\n"));) {
        if (strncasecmp(line, DISPOSITION, strlen(DISPOSITION)) == 0) {
            multipart->name = find_parameter(line, "name");
            multipart->filename = find_parameter(line, "filename");
        }
    }
    multipart->state = MULTIPART_BODY;
    return MULTIPART_PART;
}

int multipart_next(struct multipart *multipart, struct error *err)
{
    if (multipart->state == MULTIPART_EPILOGUE) {
        buf_clear(&multipart->in);
        return MULTIPART_END;
    }
    if (multipart->state == MULTIPART_DELIMITED)
        return read_part_head(multipart, err);

    bool delimited, in_part = multipart->state == MULTIPART_BODY;
    multipart->data = buf_data(&multipart->in);
    multipart->size = measure_content(multipart, &delimited);
    buf_consume(&multipart->in, multipart->size);
    if (in_part && multipart->size > 0)
        return MULTIPART_DATA;
    if (!delimited)
        return MULTIPART_MORE;

    buf_consume(&multipart->in, strlen(multipart->delimiter));
    multipart->state = MULTIPART_DELIMITED;
    return in_part ? MULTIPART_PART_END : read_part_head(multipart, err);
}
