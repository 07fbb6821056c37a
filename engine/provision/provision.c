#include "engine/provision/provision.h"

int provision_open(struct provision *provision, enum sharing sharing, const struct template *base,
                   const char *cache_dir, const char *authority, struct error *err)
{
    *provision = (struct provision){json_array(), json_object(), json_array()};
    return 0;
}

void provision_close(struct provision *provision)
{
    json_decref(TAKE(provision->files));
    json_decref(TAKE(provision->variables));
    json_decref(TAKE(provision->registries));
}
