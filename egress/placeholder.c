#include "egress/placeholder.h"

#include "common/base.h"

const char *placeholder_find(const char *text, size_t *ret_size)
{
    for (const char *at = text; (at = strstr(at, PLACEHOLDER_START)); at++) {
        const char *name = startswith(at, PLACEHOLDER_SECRET) ?: startswith(at, PLACEHOLDER_TOKEN);
        size_t size = name ? strcspn(name, "{}") : 0;
        if (size > 0 && name[size] == '}') {
            *ret_size = (size_t)(name - at) + size + 1;
            return at;
        }
    }
    return NULL;
}

char *placeholder_name(const char *placeholder, const char *prefix)
{
    size_t size;
    const char *name = startswith(placeholder, prefix);
    if (!name || placeholder_find(placeholder, &size) != placeholder || placeholder[size])
        return NULL;
    return xstrndup(name, strlen(name) - 1);
}
