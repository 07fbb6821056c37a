/* envd's side of provisioning, on an /etc of the test's own. */
#include <sched.h>
#include <sys/mount.h>

#include "common/file.h"
#include "engine/provision/files.h"
#include "envd/provision.h"
#include "support.h"

static struct error err;

static void enter_empty_etc(void)
{
    skip_unless_root();
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    require(mount("tmpfs", "/etc", "tmpfs", 0, "size=64k") == 0);
    umask(022);
}

static void put(const char *path, const char *text)
{
    require_ok(file_write(AT_FDCWD, path, 0644, text, &err), err);
}

/* Less a final newline; NULL for no file. */
static const char *content(const char *path)
{
    static char *text;
    free(TAKE(text));
    file_read(AT_FDCWD, path, &text, NULL);
    return text;
}

/* A claim with one text, or with none. */
static void give(const char *text, const struct place *places)
{
    cleanup_json json_t *files = json_array();
    if (text)
        files_add(files, text, places);
    provision_install(files);
}
#define PLACES(...) ((const struct place[]){__VA_ARGS__, {0}})

TEST(provision, a_file_follows_the_host_until_it_is_withdrawn)
{
    enter_empty_etc();
    const struct place *places = PLACES({.path = "/etc/a/b/c", .mode = 0440});
    give("one", places);
    require_text(content("/etc/a/b/c"), "one");
    give("two", places);
    require_text(content("/etc/a/b/c"), "two");
    struct stat st;
    require(stat("/etc/a/b/c", &st) == 0 && (st.st_mode & ALLPERMS) == 0440);
    give(NULL, NULL);
    require_text(content("/etc/a/b/c"), NULL);
}

TEST(provision, the_images_file_yields_only_to_replace)
{
    enter_empty_etc();
    put("/etc/kept", "image");
    put("/etc/replaced", "image");
    require(symlink("/nowhere/stub", "/etc/link") == 0);
    give("host", PLACES({.path = "/etc/kept"}, {.path = "/etc/replaced", .how = "replace"},
                        {.path = "/etc/link", .how = "replace"}, {.path = "/etc/skipped", .needs = "/etc/missing"}));
    require_text(content("/etc/kept"), "image");
    require_text(content("/etc/replaced"), "host");
    require_text(content("/etc/link"), "host");
    require_text(content("/etc/skipped"), NULL);
}

TEST(provision, edits_and_removals_stand)
{
    enter_empty_etc();
    const struct place *places = PLACES({.path = "/etc/edited", .how = "replace"}, {.path = "/etc/removed"});
    give("one", places);
    put("/etc/edited", "mine");
    require(unlink("/etc/removed") == 0);
    const char *const later[] = {"one", "two", NULL};
    for (size_t i = 0; i < ARRAY_SIZE(later); i++) {
        give(later[i], places);
        require_text(content("/etc/edited"), "mine");
        require_text(content("/etc/removed"), NULL);
    }
}

TEST(provision, a_part_is_swapped_amid_the_rest)
{
    enter_empty_etc();
    put("/etc/real", "stock");
    require(symlink("real", "/etc/bundle") == 0);
    const struct place *places = PLACES({.path = "/etc/bundle", .how = "append"});
    give("one\ntwo\n", places);
    require_text(content("/etc/real"), "stock\none\ntwo");
    put("/etc/real", "stock\none\ntwo\nmine\n");
    give("one\n", places);
    require_text(content("/etc/real"), "stock\nmine\none");
    give(NULL, NULL);
    require_text(content("/etc/real"), "stock\nmine");
}

TEST(provision, a_link_into_our_directory_is_filled_from_a_seed)
{
    enter_empty_etc();
    put("/etc/seed", "stock\n");
    require(symlink(GUEST_FILES "bundle", "/etc/bundle") == 0);
    const char *const seeds[] = {"/etc/missing", "/etc/seed", NULL};
    give("ours\n", PLACES({.path = "/etc/bundle", .how = "append", .seeds = seeds}));
    require_text(content(PROVISION_DIR "bundle"), "stock\nours");
}

TEST(provision, what_lacked_room_is_done_at_the_next_claim)
{
    enter_empty_etc();
    put("/etc/bundle", "stock\n");
    cleanup_free char *filler = xasprintf("%0*d", (int)KIB(64), 0);
    require_int(file_write(AT_FDCWD, "/etc/filler", 0644, filler, NULL), -ENOSPC);
    const struct place *places = PLACES({.path = "/etc/bundle", .how = "append"}, {.path = "/etc/new"});
    give("ours\n", places);
    require_text(content("/etc/bundle"), "stock");
    require_text(content("/etc/new"), NULL);

    require(unlink("/etc/filler") == 0);
    give("ours\n", places);
    require_text(content("/etc/bundle"), "stock\nours");
    require_text(content("/etc/new"), "ours");
}

TEST(provision, odd_things_cost_only_their_own_place)
{
    enter_empty_etc();
    require(mkfifo("/etc/fifo", 0644) == 0 && mkdir("/etc/directory", 0755) == 0);
    require(symlink("loop", "/etc/loop") == 0 && symlink("/dev/zero", "/etc/endless") == 0);
    put("/etc/alcove", "no directory");
    give("ours", PLACES({.path = "/etc/fifo", .how = "append"}, {.path = "/etc/directory", .how = "replace"},
                        {.path = "/etc/loop", .how = "append"}, {.path = "/etc/endless", .how = "append"},
                        {.path = "/etc/fifo/below"}, {.path = "/etc/last"}));
    require_text(content("/etc/last"), "ours");
    require_text(content("/etc/directory.envd"), NULL);
}

TEST(provision, malformed_entries_are_passed_over)
{
    enter_empty_etc();
    cleanup_json json_t *files = json_loads("[1, {}, {\"places\": [{\"path\": \"/etc/a\"}]},"
                                            " {\"text\": \"b\", \"places\": [2, {}, {\"path\": \"/etc/b\"}]}]",
                                            0, NULL);
    provision_install(NULL);
    provision_install(files);
    require_text(content("/etc/a"), NULL);
    require_text(content("/etc/b"), "b");
}
