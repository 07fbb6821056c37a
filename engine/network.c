#include "common/authority.h"
#include "common/file.h"
#include "engine/internal.h"

int network_open(struct engine *engine, struct error *err)
{
    cleanup_free char *directory = datadir_path(&engine->datadir, DATA_NETWORK);
    cleanup_free char *path = xasprintf("%s/authority.pem", directory), *pem = NULL;
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = authority_load_or_make(path, "alcove gateway", &pem, err);
    if (r < 0)
        return r;
    cleanup_free char *certificate = authority_public_part(pem);
    return provision_open(&engine->provision, engine->options.sharing, &engine->base, engine->options.cache_dir,
                          certificate, err);
}

void engine_accept_visitors(struct engine *engine, accept_callback *on_visitor, void *data)
{
}
