#include "server/config_nearest.h"

#include "server/config_keys.h"
#include "server/spelling.h"

char *config_nearest(const char *word, char *const *siblings)
{
    struct spelling spelling = {.typed = word};
    for (; siblings && *siblings; siblings++)
        spelling_offer(&spelling, *siblings);
    /* Something elsewhere has to be nearer than any of those. */
    char *nearest = xstrdup(spelling.nearest);
    for (const struct config_key *key = config_keys; key->name; key++)
        for (const char *part = key->name, *end; part; part = *end ? end + 1 : NULL) {
            end = strchrnul(part, '.');
            cleanup_free char *name = xstrndup(part, (size_t)(end - part));
            struct spelling elsewhere = {.typed = word};
            spelling_offer(&elsewhere, name);
            if (!elsewhere.nearest || (nearest && elsewhere.distance >= spelling.distance))
                continue;
            free(nearest);
            nearest = xstrndup(key->name, (size_t)(end - key->name));
            spelling.distance = elsewhere.distance;
        }
    return nearest;
}
