#include "engine/template/reference.h"

#include <ctype.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"

static bool take_part(char part[static NAME_SIZE], const char *text, const char *characters)
{
    text_copy(part, NAME_SIZE, text);
    return !isempty(text) && strlen(text) < NAME_SIZE && !text[strspn(text, characters)];
}

int reference_parse(const char *text, struct reference *ret, struct error *err)
{
    cleanup_free char *copy = xstrdup(text);
    for (char *c = copy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    char *tag = copy, *name = strsep(&tag, ":");
    const char *space = strchr(name, '/') ? strsep(&name, "/") : NULL;

    *ret = (struct reference){.tagged = tag};
    if ((space && !take_part(ret->space, space, NAME_CHARACTERS)) || !take_part(ret->name, name, NAME_CHARACTERS) ||
        !take_part(ret->tag, tag ? tag : DEFAULT_TAG, NAME_CHARACTERS "."))
        return error_say(
            err, EINVAL,
            "'%.200s' is not a valid name: use 1 to %d letters, digits, '_' and '-', with an optional ':tag'", text,
            NAME_SIZE - 1);
    return 0;
}
