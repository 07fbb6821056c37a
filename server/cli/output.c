#include "server/cli/output.h"

#include <ctype.h>
#include <locale.h>
#include <wchar.h>
#include <wctype.h>

#include "common/clock.h"

#define GAP 2

/* These would turn the rest of a line around. */
static bool sets_direction(wchar_t c)
{
    return (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

/* Returns how many columns it takes. */
static size_t append_printable(struct buf *out, const char *text, size_t size)
{
    static locale_t utf8;
    utf8 = utf8 ?: newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(utf8);
    size_t width = 0;
    for (const char *end = text + size; text < end;) {
        wchar_t c = 0;
        ssize_t length = (ssize_t)mbrtowc(&c, text, (size_t)(end - text), &(mbstate_t){0});
        bool fine = length > 0 && iswprint((wint_t)c) && !sets_direction(c);
        buf_append(out, fine ? text : "?", fine ? (size_t)length : 1);
        width += fine ? (size_t)wcwidth(c) : 1;
        text += MAX(length, 1);
    }
    uselocale(before);
    return width;
}

char *text_printable(const char *text)
{
    struct buf out = {0};
    append_printable(&out, text ?: "", strlen(text ?: ""));
    return buf_take_string(&out);
}

char *size_format(int64_t bytes, char text[static SIZE_TEXT_SIZE])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double amount = (double)bytes;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    snprintf(text, SIZE_TEXT_SIZE, "%.*f %s", amount < 100 && amount != (int)amount, amount, units[unit]);
    return text;
}

json_t *json_at(const json_t *object, const char *path)
{
    json_t *value = (json_t *)object;
    for (size_t size; *path; path += size + (path[size] == '.')) {
        size = strcspn(path, ".");
        cleanup_free char *name = xstrndup(path, size);
        value = json_object_get(value, name);
    }
    return value;
}

void cell_plain(struct buf *out, const json_t *value)
{
    size_t i = 0;
    const char *name;
    json_t *item;
    if (json_is_string(value)) {
        buf_append(out, json_string_value(value), json_string_length(value));
    } else if (json_is_boolean(value)) {
        buf_puts(out, json_is_true(value) ? "yes" : "no");
    } else if (json_is_number(value)) {
        buf_printf(out, "%.15g", json_number_value(value));
    } else if (json_is_array(value)) {
        json_array_foreach(value, i, item) {
            buf_puts(out, i > 0 ? ", " : "");
            cell_plain(out, item);
        }
    } else {
        json_object_foreach((json_t *)value, name, item) {
            buf_printf(out, "%s%s=", i++ > 0 ? ", " : "", name);
            cell_plain(out, item);
        }
    }
}

void cell_time(struct buf *out, const json_t *value)
{
    int64_t time;
    struct tm local;
    if (rfc3339_parse(json_string_value(value) ?: "", &time) >= 0 && localtime_r(&(time_t){time / 1000}, &local))
        out->size += strftime(buf_reserve(out, DATE_SIZE), DATE_SIZE, "%F %T", &local);
    else
        cell_plain(out, value);
}

void cell_id(struct buf *out, const json_t *value)
{
    const char *id = json_string_value(value) ?: "";
    for (const char *c = strchr(id, '_') ?: id; *c; c++)
        buf_append(out, c, *c != '_' && *c != '-');
}

void cell_bytes(struct buf *out, const json_t *value)
{
    buf_puts(out, size_format(json_integer_value(value), (char[SIZE_TEXT_SIZE]){0}));
}

void cell_mib(struct buf *out, const json_t *value)
{
    buf_puts(out, size_format(MIB(json_integer_value(value)), (char[SIZE_TEXT_SIZE]){0}));
}

/* Returns its width. No cell is empty, so that the eye and awk find the next. */
static size_t append_cell(struct buf *out, const struct column *column, const json_t *row)
{
    const json_t *value = json_at(row, column->member);
    cleanup_buf struct buf text = {0};
    if (value && !json_is_null(value))
        (column->format ?: cell_plain)(&text, value);
    if (text.size == 0)
        buf_puts(&text, "-");
    return append_printable(out, buf_data(&text), text.size);
}

static size_t append_heading(struct buf *out, const struct column *column)
{
    for (const char *c = column->heading; *c; c++)
        buf_printf(out, "%c", toupper((unsigned char)*c));
    return strlen(column->heading);
}

/* Without a row, the headings. Without widths, nothing is lined up. */
static void print_row(const struct column *columns, const size_t *widths, const json_t *row)
{
    cleanup_buf struct buf line = {0};
    for (size_t i = 0; columns[i].heading; i++) {
        size_t width = row ? append_cell(&line, &columns[i], row) : append_heading(&line, &columns[i]);
        if (columns[i + 1].heading)
            buf_printf(&line, "%*s", (int)((widths ? widths[i] - width : 0) + GAP), "");
    }
    puts(buf_string(&line));
}

void output_table(const struct cli *cli, const struct column *columns, const json_t *rows)
{
    if (cli_option(cli, "json")) {
        output_json(rows);
        return;
    }
    size_t count = 0;
    while (columns[count].heading)
        count++;
    cleanup_free size_t *widths = xzalloc((count + 1) * sizeof(*widths));
    for (size_t i = 0; i < count; i++) {
        widths[i] = strlen(columns[i].heading);
        for (size_t j = 0; j < json_array_size(rows); j++) {
            cleanup_buf struct buf unused = {0};
            size_t width = append_cell(&unused, &columns[i], json_array_get(rows, j));
            widths[i] = MAX(widths[i], width);
        }
    }
    print_row(columns, widths, NULL);
    for (size_t j = 0; j < json_array_size(rows); j++)
        print_row(columns, widths, json_array_get(rows, j));
}

void output_record(const struct cli *cli, const struct column *columns, const json_t *record)
{
    if (cli_option(cli, "json")) {
        output_json(record);
        return;
    }
    size_t width = 0;
    for (const struct column *column = columns; column->heading; column++)
        width = MAX(width, strlen(column->heading));
    for (const struct column *column = columns; column->heading; column++) {
        cleanup_buf struct buf text = {0};
        append_cell(&text, column, record);
        printf("%s:%*s%s\n", column->heading, (int)(width - strlen(column->heading) + GAP), "", buf_string(&text));
    }
}

void output_cells(const struct cli *cli, const struct column *columns, const json_t *record)
{
    if (cli_option(cli, "json"))
        output_json(record);
    else
        print_row(columns, NULL, record);
}

static void print_json(const json_t *value, size_t layout)
{
    size_t escapes = isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0; /* There are controls beyond ASCII. */
    json_dumpf(value, stdout, layout | escapes | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void output_json(const json_t *value)
{
    print_json(value, JSON_INDENT(2));
}

void output_json_line(const json_t *value)
{
    print_json(value, JSON_COMPACT);
}

void output_complaint(enum log_level level, const char *message)
{
    cleanup_free char *text = text_printable(message);
    log_write(level, "%s", text);
}
