#include "native-api/pattern.h"

/* A verb begins at the last colon of the last segment. */
static size_t size_before_verb(const char *text)
{
    const char *colon = strrchr(text, ':');
    return colon && !strchr(colon, '/') ? (size_t)(colon - text) : strlen(text);
}

bool pattern_matches(const char *pattern, const char *path, bool any_verb, struct captures *ret)
{
    const char *pattern_end = pattern + size_before_verb(pattern);
    const char *path_end = path + (*pattern_end ? size_before_verb(path) : strlen(path));
    *ret = (struct captures){0};
    while (pattern < pattern_end) {
        if (startswith(pattern, "{path}")) {
            ret->rest = (struct span){path, strlen(path)};
            return true;
        }
        if (*pattern != '{') {
            if (path == path_end || *path++ != *pattern++)
                return false;
            continue;
        }
        struct span span = {path, MIN(strcspn(path, "/"), (size_t)(path_end - path))};
        if (span.size == 0)
            return false;
        ret->parent = ret->parameter;
        *(startswith(pattern, "{id}") ? &ret->sandbox : &ret->parameter) = span;
        path += span.size;
        pattern += strcspn(pattern, "}") + 1;
    }
    return path == path_end && (any_verb || streq(pattern, path));
}
