#include <fcntl.h>
#include <sys/stat.h>

#include "engine/runtime.h"
#include "engine/snapshot/manifest.h"
#include "support.h"

#define SIZE KIB(300) /* More than is read at once. */

static struct error err;
static char *manifest;

/* Replaces the file, which a seal has made read-only. Its time of change is always the same. */
static void put(const char *name, size_t size, bool last_byte_wrong)
{
    cleanup_buf struct buf bytes = {0};
    pattern_append(&bytes, 0, size);
    buf_data(&bytes)[size - 1] ^= last_byte_wrong ? 1 : 0;
    unlink(scratch_path(name));
    cleanup_close int fd = open(scratch_path(name), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require_int(write(fd, buf_data(&bytes), size), size);
    require(futimens(fd, (struct timespec[]){{1, 0}, {1, 0}}) == 0);
}

static int check(bool disk_only)
{
    return manifest_check(scratch_path("."), manifest, disk_only, &err);
}

static void seal(void)
{
    put("disk", SIZE, false);
    put("pages", SIZE, false);
    require_ok(manifest_seal(scratch_path("."), &manifest, &err), err);
    require_ok(check(false), err);
}

TEST(manifest, damaged_memory_is_named_and_leaves_the_disk_usable)
{
    seal();
    put("pages", SIZE, true);
    require_error(check(false), err, EBADMSG, "its file 'pages' is cut short or altered");
    put("pages", SIZE - 1, false);
    require_error(check(false), err, EBADMSG, "its file 'pages' is cut short or altered");
    require(unlink(scratch_path("pages")) == 0);
    require_error(check(false), err, EBADMSG, "its file 'pages' is missing");
    require_ok(check(true), err);
    put("pages", SIZE, false);
    require_ok(check(false), err);
}

TEST(manifest, a_disk_that_was_written_to_or_cut_is_refused)
{
    seal();
    require(utimensat(AT_FDCWD, scratch_path("disk"), NULL, 0) == 0);
    require_error(check(true), err, EBADMSG, "its file 'disk' is cut short or altered");
    put("disk", SIZE - 1, false);
    require_error(check(true), err, EBADMSG, "its file 'disk' is cut short or altered");
}

TEST(manifest, an_image_of_memory_is_not_read_and_may_be_linked)
{
    cleanup_free char *path = xstrdup(scratch_path(SNAPSHOT_MEMORY));
    put(SNAPSHOT_MEMORY, SIZE, false);
    require_int(truncate(path, GIB(4096)), 0); /* Reading it would take many minutes. */
    seal();
    struct stat st;
    require(stat(path, &st) == 0 && (st.st_mode & 07777) == 0444);
    require_int(link(path, scratch_path("jailed")), 0);
    require_ok(check(false), err);

    require(utimensat(AT_FDCWD, path, (struct timespec[]){{2, 0}, {2, 0}}, 0) == 0);
    require_error(check(false), err, EBADMSG, "its file 'memory.img' is cut short or altered");
    require_ok(check(true), err);
}

TEST(manifest, nothing_passes_without_a_directory_or_a_manifest)
{
    seal();
    require_error(manifest_check(scratch_path("absent"), manifest, true, &err), err, EBADMSG,
                  "it is missing from the pool");
    require_int(manifest_check(scratch_path("."), "{", true, &err), -EBADMSG);
    require_int(manifest_check(scratch_path("."), "{\"version\": 1, \"files\": {}}", true, &err), -EBADMSG);
}
