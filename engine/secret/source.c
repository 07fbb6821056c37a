#include "engine/secret/source.h"

#include <ctype.h>

static const struct scheme {
    const char *prefix, *form;
    const char *punctuation; /* What a place may hold besides letters and digits. */
} schemes[SOURCE_KINDS] = {
    [SOURCE_FILE] = {"file:", "file:/PATH", "/_-.+=@,:~ "},
    [SOURCE_ENV] = {"env:", "env:NAME", "_"},
    [SOURCE_VAULT] = {"vault:", "vault:MOUNT/PATH#FIELD", "/_-.+=@,:~"},
    [SOURCE_AWS] = {"aws:", "aws:NAME-OR-ARN, with #FIELD if wanted", "/_-.+=@:!"},
};

int source_kind_of(const char *text, struct error *err)
{
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        if (startswith(text, schemes[kind].prefix))
            return kind;
    /* Without the text, which may well be a value in the wrong place. */
    return error_say(err, EINVAL, "a source must begin with file:, env:, vault: or aws:");
}

static bool segments_valid(const char *path)
{
    for (size_t size;; path += size + 1) {
        size = strcspn(path, "/");
        if (size <= 2 && strspn(path, ".") == size)
            return false;
        if (!path[size])
            return true;
    }
}

static bool has_form(const struct source *source, bool has_field)
{
    switch (source->kind) {
    case SOURCE_FILE:
        return !has_field && source->place[0] == '/' && segments_valid(source->place + 1);
    case SOURCE_VAULT:
        return has_field && strchr(source->place, '/') && segments_valid(source->place);
    case SOURCE_AWS:
        return true;
    default:
        return !has_field;
    }
}

int source_parse(const char *text, struct source *ret, struct error *err)
{
    int kind = source_kind_of(text, err);
    if (kind < 0)
        return kind;
    if (strlen(text) >= SOURCE_SIZE)
        return error_say(err, EINVAL, "a source may have at most %d bytes", SOURCE_SIZE - 1);
    const struct scheme *scheme = &schemes[kind];
    const char *place = text + strlen(scheme->prefix), *end = place;
    while (*end && (isalnum((unsigned char)*end) || strchr(scheme->punctuation, *end)))
        end++;
    const char *field = startswith(end, "#");

    struct source source = {.kind = kind, .granted = (size_t)(end - place)};
    memcpy(source.place, place, source.granted);
    TEXT_COPY(source.field, field ? field : "");
    if (end == place || (*end && isempty(field)) || !has_form(&source, field))
        return error_say(err, EINVAL, "the source must be %s, with no escapes and no empty, '.' or '..' segments",
                         scheme->form);
    *ret = source;
    return 0;
}

bool source_confine(struct source *source, const char *text, const json_t *prefixes)
{
    size_t index, longest = 0;
    json_t *item;
    json_array_foreach(prefixes, index, item) {
        const char *rest = startswith(text, json_string_value(item));
        size_t size = json_string_length(item);
        if (!rest || size <= longest)
            continue;
        const char *separators = memchr(text, '#', size) ? "" : "/#"; /* A field has no parts. */
        if (strchr(separators, *rest) || !isalnum((unsigned char)text[size - 1]))
            longest = size;
    }
    size_t scheme = strlen(schemes[source->kind].prefix);
    if (longest < scheme)
        return false;
    source->granted = MIN(longest - scheme, strlen(source->place));
    return true;
}
