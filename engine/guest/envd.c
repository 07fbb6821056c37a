#include "engine/guest/envd.h"

#include "common/embed.h"
#include "common/file.h"

EMBED_FILE(envd_program, ENVD_PATH);

int envd_install(const struct datadir *datadir, char **ret_path, struct error *err)
{
    size_t size = (uintptr_t)envd_program_end - (uintptr_t)envd_program;
    cleanup_free char *directory = datadir_path(datadir, DATA_ENVD);
    cleanup_free char *path = xasprintf("%s/%s", directory, digest_of(envd_program, size, (char[DIGEST_SIZE]){0}));
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && access(path, F_OK) < 0)
        r = file_replace(path, 0555, envd_program, size, err);
    if (r >= 0)
        *ret_path = TAKE(path);
    return r;
}
