/* The paths in an image's layers. libarchive reads the format itself, so the input is a list of entries, of which this
 * makes real archives: lines of "KIND PATH [TARGET]", with an empty line between two layers. Whatever links, whiteouts
 * and dots they hold, nothing changes in the directory beside the root.
 *
 * Paths are spelt with a few pieces, so that they meet often, and can name nothing of the host's. */
#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>

#include "common/file.h"
#include "engine/image/layer.h"
#include "fuzz.h"

#define ENTRIES_MAX 40

static char *beside(const char *name)
{
    return xasprintf("%s/%s", fuzz_scratch(), name);
}

static char *spell(const char *letters)
{
    static const char *const pieces[128] = {
        ['a'] = "a", ['b'] = "b", ['/'] = "/", ['.'] = ".", ['w'] = ".wh.", ['q'] = ".wh..wh..opq", ['o'] = "outside",
    };
    struct buf path = {0};
    for (; letters && *letters; letters++)
        buf_puts(&path, *letters == 'S' ? fuzz_scratch() : pieces[*letters & 127] ?: "");
    return buf_take_string(&path);
}

static void add_entry(struct archive *archive, char *line)
{
    char kind = *strsep(&line, " ");
    cleanup_free char *path = spell(strsep(&line, " ")), *target = spell(line);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_filetype(entry, kind == 'd'   ? AE_IFDIR
                                      : kind == 's' ? AE_IFLNK
                                      : kind == 'p' ? AE_IFIFO
                                                    : AE_IFREG);
    archive_entry_set_perm(entry, 0750);
    archive_entry_set_uid(entry, geteuid());
    archive_entry_set_gid(entry, getegid());
    archive_entry_set_size(entry, 0);
    if (kind == 's')
        archive_entry_set_symlink(entry, target);
    if (kind == 'h')
        archive_entry_set_hardlink(entry, target);
    archive_write_header(archive, entry);
    archive_entry_free(entry);
}

static int apply_next_layer(struct root *root, struct input *input)
{
    cleanup_close int fd = memfd_create("layer", MFD_CLOEXEC);
    struct archive *archive = archive_write_new();
    check(archive_write_set_format_pax_restricted(archive) == ARCHIVE_OK &&
          archive_write_open_fd(archive, fd) == ARCHIVE_OK);
    for (bool more = true; more;) {
        cleanup_free char *line = input_line(input);
        more = !isempty(line);
        if (more)
            add_entry(archive, line);
    }
    archive_write_free(archive);
    check(lseek(fd, 0, SEEK_SET) == 0);
    return layer_apply(root, fd, &(struct error){0});
}

/* Any change to a file, a further link to it too, moves its ctime. */
static void describe_outside(struct buf *out)
{
    for (const char *const *name = (const char *const[]){"outside", "outside/a", NULL}; *name; name++) {
        cleanup_free char *path = beside(*name);
        struct stat st;
        check(lstat(path, &st) == 0);
        buf_printf(out, "%ju %ju %o %jd %jd.%ld\n", (uintmax_t)st.st_ino, (uintmax_t)st.st_nlink, st.st_mode,
                   (intmax_t)st.st_mtime, (intmax_t)st.st_ctime, st.st_ctim.tv_nsec);
    }
    for (const char *const *name = (const char *const[]){"a", "b", "outside/b", NULL}; *name; name++) {
        cleanup_free char *path = beside(*name);
        check(lstat(path, &(struct stat){0}) < 0);
    }
}

static bool run(struct input input)
{
    cleanup_free char *outside = beside("outside"), *tree = beside("root");
    if (mkdir(outside, 0700) == 0)
        free(fuzz_file("outside/a", (struct input)SEED("untouched")));
    cleanup_buf struct buf before = {0}, after = {0};
    describe_outside(&before);

    struct root root;
    int r = root_open(&root, tree, (struct root_limits){.max_mib = 1, .max_entries = ENTRIES_MAX}, NULL, NULL);
    check(r >= 0);
    while (r >= 0 && input.size > 0)
        r = apply_next_layer(&root, &input);
    root_close(&root);
    describe_outside(&after);
    check(bufs_equal(&before, &after) && tree_remove(tree, NULL) >= 0);
    return r >= 0;
}

static const struct input seeds[] = {
    SEED("d a\nf a/a\nh b a/a\np a/b\n\nf a/wa\nd a/a\nf a/q\n"),
    SEED("d o\ns a ../o\nf a/a\nh b a/a\n\nf a/q\n"),
    SEED("s a S/o\ns b /\nf b/wa\n\nd ./b/a\n"),
};

FUZZ_TARGET(layer)
