#include "engine/provision/ini.h"

#include <fnmatch.h>

#include "common/file.h"

#define BLANKS " \t\r\n"
#define QUOTES "\"'"

struct parser {
    json_t *settings;
    const char *wanted;
    char prefix[64];
    int tables;
    size_t indent; /* That of the last key, or SIZE_MAX. Deeper lines continue its value. */
    json_t *words; /* That key's, if it is wanted. */
};

static void add_words(json_t *words, const char *text)
{
    for (;;) {
        text += strspn(text, BLANKS QUOTES "[],");
        size_t size = strcspn(text, BLANKS QUOTES);
        if (size == 0 || *text == '#' || *text == ';')
            return;
        json_array_append_new(words, json_text_sized(text, size));
        text += size;
    }
}

static void parse_heading(struct parser *parser, const char *line)
{
    const char *name = line + strspn(line, "[ ");
    int size = (int)strcspn(name, "] ");
    if (startswith(line, "[["))
        snprintf(parser->prefix, sizeof(parser->prefix), "%.*s.%d.", size, name, parser->tables++);
    else
        snprintf(parser->prefix, sizeof(parser->prefix), "%.*s.", size, name);
}

static void parse_setting(struct parser *parser, const char *line)
{
    size_t size = strcspn(line, BLANKS "=");
    cleanup_free char *name = xasprintf("%s%.*s", parser->prefix, (int)size - (size && line[size - 1] == ':'), line);
    for (char *c = name; *name != '@' && (c = strchr(c, '_'));) /* npm's scopes are names of their own. */
        *c = '-';
    parser->words = NULL;
    if (fnmatch(parser->wanted, name, FNM_EXTMATCH) != 0 || json_object_set_new(parser->settings, name, json_array()))
        return;
    parser->words = json_object_get(parser->settings, name);
    add_words(parser->words, line + size + strspn(line + size, BLANKS "=:"));
}

void ini_parse(json_t *settings, const char *text, const char *wanted)
{
    struct parser parser = {.settings = settings, .wanted = wanted, .indent = SIZE_MAX};
    cleanup_free char *copy = xstrdup(text);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        size_t indent = strspn(line, BLANKS);
        line += indent;
        if (!*line || *line == '#' || *line == ';')
            continue;
        if (indent > parser.indent) {
            if (parser.words)
                add_words(parser.words, line);
        } else if (*line == '[') {
            parse_heading(&parser, line);
            parser.indent = SIZE_MAX;
        } else {
            parse_setting(&parser, line);
            parser.indent = indent;
        }
    }
}

void ini_read(json_t *settings, const char *path, const char *wanted)
{
    cleanup_free char *text = NULL;
    if (path && file_read(AT_FDCWD, path, &text, NULL) >= 0)
        ini_parse(settings, text, wanted);
}

void ini_read_variable(json_t *settings, const char *name, const char *variable)
{
    cleanup_json json_t *words = json_array();
    const char *value = getenv(variable);
    add_words(words, value ? value : "");
    if (json_array_size(words) > 0)
        json_object_set(settings, name, words);
}

const char *ini_first(const json_t *settings, const char *name)
{
    return json_string_value(json_array_get(json_object_get(settings, name), 0));
}
