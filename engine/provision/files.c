#include "engine/provision/files.h"

static json_t *describe(const struct place *place)
{
    json_t *seeds = place->seeds ? json_array() : NULL;
    for (const char *const *seed = place->seeds; seed && *seed; seed++)
        json_array_append_new(seeds, json_string(*seed));
    return json_pack("{s:s, s:s*, s:s*, s:o*, s:o*}", "path", place->path, "how", place->how, "needs", place->needs,
                     "mode", place->mode ? json_integer(place->mode) : NULL, "seeds", seeds);
}

void files_add(json_t *files, const char *text, const struct place *places)
{
    json_t *described = json_array();
    for (; places->path; places++)
        json_array_append_new(described, describe(places));
    json_array_append_new(files, json_pack("{s:s, s:o}", "text", text, "places", described));
}

void files_keep_variables(json_t *files, const char *name, const char *variables)
{
    cleanup_free char *path = xasprintf("/etc/sudoers.d/%s", name);
    cleanup_free char *rule = xasprintf("Defaults env_keep += \"%s\"\n", variables);
    FILES_ADD(files, rule, {.path = path, .mode = 0440});
}
