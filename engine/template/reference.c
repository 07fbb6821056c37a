#include "engine/template/reference.h"

#include <ctype.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"
#define TAGS_MAX 100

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

int reference_read_tags(const json_t *texts, json_t *tags, struct error *err)
{
    if (json_array_size(texts) > TAGS_MAX)
        return error_say(err, EINVAL, "give at most %d tags", TAGS_MAX);
    size_t i;
    json_t *item;
    json_array_foreach(texts, i, item) {
        const char *text = json_string_value(item) ?: "";
        cleanup_free char *whole = xasprintf("%s%s", strchr(text, ':') ? "" : "any:", text);
        struct reference reference;
        if (reference_parse(whole, &reference, NULL) < 0 || id_parse_uuid(reference.tag, (char[ID_SIZE]){0}))
            return error_say(err, EINVAL,
                             "'%.200s' is not a valid tag: use letters, digits, '_', '-' and '.', and no UUID", text);
        bool known = false;
        for (size_t k = 0; k < json_array_size(tags); k++)
            known |= streq(json_string_value(json_array_get(tags, k)), reference.tag);
        if (!known)
            json_array_append_new(tags, json_string(reference.tag));
    }
    return 0;
}

bool reference_covers(const char *name, const char *text)
{
    const char *rest = startswith(text, name);
    return rest && (!*rest || (strchr(":@", *rest) && !strchr(rest, '/')));
}
