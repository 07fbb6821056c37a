/* A statement is `Name::Name "value";`, or `Name { statements };`. #include and #clear are passed over. */
#include "engine/provision/apt_config.h"

#include <ctype.h>
#include <fnmatch.h>

#include "common/file.h"

#define BLANKS " \t\r\n"
#define DEPTH_MAX 16
#define DIRECTORY "dir::etc"

static const char *skip_blanks(const char *text)
{
    for (;;) {
        text += strspn(text, BLANKS);
        if (startswith(text, "/*")) {
            const char *end = strstr(text + 2, "*/");
            text = end ? end + 2 : strchr(text, '\0');
        } else if (*text == '#' || startswith(text, "//")) {
            text += strcspn(text, "\n");
        } else {
            return text;
        }
    }
}

/* Returns NULL at the end, and before punctuation. */
static char *take_word(const char **text)
{
    const char *start = skip_blanks(*text);
    bool quoted = *start == '"';
    size_t size = quoted ? strcspn(++start, "\"\n") : strcspn(start, BLANKS "\";{}");
    *text = start + size + (quoted && start[size] == '"');
    return quoted || size > 0 ? xstrndup(start, size) : NULL;
}

/* Returns what follows the scope. */
static const char *parse_scope(json_t *settings, const char *text, const char *scope, int depth)
{
    for (;;) {
        cleanup_free char *word = take_word(&text), *value = take_word(&text);
        cleanup_free char *name = xasprintf("%s%s%s", scope, *scope ? "::" : "", word ? word : "");
        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (value && json_object_get(settings, name))
            json_object_set_new(settings, name, json_text(value));

        text = skip_blanks(text);
        if (!*text || (*text == '{' && depth == DEPTH_MAX))
            return strchr(text, '\0');
        if (*text == '}' && depth > 0)
            return text + 1;
        text = *text == '{' ? parse_scope(settings, text + 1, name, depth + 1) : text + (*text == ';' || *text == '}');
    }
}

void apt_config_parse(json_t *settings, const char *text)
{
    parse_scope(settings, text, "", 0);
}

static void read_file(json_t *settings, int dir, const char *path)
{
    cleanup_free char *text = NULL;
    if (path && file_read(dir, path, &text, NULL) >= 0)
        apt_config_parse(settings, text);
}

void apt_config_read(json_t *settings)
{
    json_object_set_new(settings, DIRECTORY, json_null());
    read_file(settings, AT_FDCWD, getenv("APT_CONFIG"));
    const char *chosen = json_get_string(settings, DIRECTORY);
    cleanup_close int etc = open(startswith(chosen, "/") ? chosen : "/etc/apt", O_PATH | O_DIRECTORY | O_CLOEXEC);
    json_object_del(settings, DIRECTORY);

    cleanup_strv char **names = NULL;
    dir_list(etc, "apt.conf.d", &names, NULL);
    for (char **name = names; name && *name; name++) {
        cleanup_free char *path = xasprintf("apt.conf.d/%s", *name);
        if (fnmatch("@(+([[:alnum:]_-])|+([[:alnum:]_.-]).conf)", *name, FNM_EXTMATCH) == 0)
            read_file(settings, etc, path);
    }
    read_file(settings, etc, "apt.conf");
}

bool apt_config_is_off(const char *value)
{
    return value && fnmatch("@(0|no|false|off|without|disable)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}
