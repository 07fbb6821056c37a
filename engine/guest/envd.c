#include "engine/guest/envd.h"

#include "common/embed.h"
#include "common/file.h"
#include "engine/engine.h"

EMBED_FILE(envd_program, ENVD_PATH);

const void *engine_envd(size_t *ret_size)
{
    *ret_size = (uintptr_t)envd_program_end - (uintptr_t)envd_program;
    return envd_program;
}

char *envd_path(const struct datadir *datadir, const char *digest)
{
    return xasprintf("%s/" DATA_ENVD "/%s", datadir->path, digest);
}

int envd_install(const struct datadir *datadir, char digest[static DIGEST_SIZE], struct error *err)
{
    size_t size;
    engine_envd(&size);
    cleanup_free char *directory = datadir_path(datadir, DATA_ENVD);
    cleanup_free char *path = envd_path(datadir, digest_of(envd_program, size, digest));
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && access(path, F_OK) < 0)
        r = file_replace(path, 0555, envd_program, size, err);
    embed_page_out(envd_program, size);
    return r;
}
