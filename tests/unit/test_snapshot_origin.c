#include "common/file.h"
#include "engine/internal.h"
#include "support.h"

#define DIGEST "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static int find_origin(const char *template_image, char **ret_path, struct error *err)
{
    (void)err;
    *ret_path = xasprintf("%s.origin", template_image);
    return 0;
}

TEST(snapshot_origin, it_is_the_runtimes_file_for_the_pinned_template)
{
    static const struct runtime runtime = {.name = "vm", .find_origin = find_origin};
    static const struct snapshot snapshot = {.stored.record.makeup = {.runtime = "vm", .template_digest = DIGEST}};
    cleanup_free char *data = xstrdup(scratch_path("data")), *path = NULL;
    struct engine engine = {.runtime = &runtime, .datadir.path = data, .options.cache_dir = "/nonexistent"};
    struct error err = {0};
    require_ok(dir_make(scratch_path("data/" DATA_TEMPLATES), 0700, (uid_t)-1, (gid_t)-1, &err), err);
    require_ok(file_write(AT_FDCWD, scratch_path("data/" DATA_TEMPLATES "/" DIGEST ".ext4"), 0600, "", &err), err);

    struct snapshot_origin room;
    const struct archive_origin *origin = snapshot_origin(&engine, &snapshot, &room);
    require(origin);
    require_text(origin->file, "disk");
    require_text(origin->digest, DIGEST);
    require_ok(origin->find(origin->data, &path, &err), err);
    require_text(path, scratch_path("data/" DATA_TEMPLATES "/" DIGEST ".ext4.origin"));
}

TEST(snapshot_origin, there_is_none_without_the_call_or_for_another_runtime)
{
    static const struct snapshot snapshot = {.stored.record.makeup.runtime = "container"};
    static const struct runtime runtimes[] = {{.name = "container"}, {.name = "vm", .find_origin = find_origin}};
    struct snapshot_origin room;
    for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++)
        require(!snapshot_origin(&(struct engine){.runtime = &runtimes[i]}, &snapshot, &room));
}
