/* What no test of a real sandbox can show: the passing of minutes, and an envd that lies. */
#include "envd/files/glob.h"
#include "envd/files/replay.h"
#include "envd/protocol.h"
#include "native-api/files_render.h"
#include "support.h"

#define ENTRY(path, type, mode) \
    "{\"path\":" path ",\"type\":" type ",\"mode\":" mode ",\"size\":1,\"time\":0,\"uid\":0,\"gid\":0,\"links\":1"
#define GOOD_ENTRY ENTRY("\"/a\"", "\"file\"", "420")
#define STATUS "{\"enabled\":true}\n"

static struct error err;

/* Returns as replay_begin() does. A request that runs ends at once. */
static int attempt(const char *key, const char *fingerprint, int64_t now, bool kept, const struct error *failure)
{
    struct replay *replay;
    int r = replay_begin(key, fingerprint, now, &replay, &err);
    if (r > 0)
        replay_end(replay, kept, failure, now);
    return r;
}

TEST(replay, an_outcome_lasts_a_minute_and_a_binding_ten)
{
    require_int(attempt("k", "a", 0, true, &(struct error){ENOSPC, "full"}), 1);
    require_error(attempt("k", "a", SECONDS(60) - 1, true, NULL), err, ENOSPC, "full");
    require_int(attempt("k", "a", SECONDS(60), true, NULL), 1);
    require_int(attempt("k", "a", SECONDS(61), true, NULL), 0);
    require_int(attempt("k", "b", SECONDS(660) - 1, true, NULL), -ENOTUNIQ);
    require_int(attempt("k", "b", SECONDS(660), false, NULL), 1);
    require_int(attempt("k", "b", SECONDS(660), false, NULL), 1);
}

TEST(replay, a_full_memory_refuses_rather_than_forget_an_outcome)
{
    for (int i = 0; i < REPLAYS_MAX; i++) {
        cleanup_free char *key = xasprintf("%d", i);
        require_int(attempt(key, "a", 0, true, NULL), 1);
    }
    require_int(attempt("new", "a", 1, true, NULL), -ENOBUFS);
    require_int(attempt("0", "a", 1, true, NULL), 0);
    require_int(attempt("new", "a", SECONDS(60), true, NULL), 1);
}

TEST(globs, match_by_names_and_take_in_what_is_below)
{
    const struct {
        const char *glob, *path;
        bool matches;
    } cases[] = {
        {"*.py", "a/b/c.py", true},   {"*.py", "c.pyc", false},      {"/*.py", "a/c.py", false},
        {"./*.py", "c.py", true},     {"a/*.py", "a/b/c.py", false}, {"a/**/c", "a/c", true},
        {"a/**/c", "a/b/b/c", true},  {"a/**/c", "b/a/c", false},    {"build/", "x/build/y", true},
        {"**/b/c", "b/b/c", true},    {"a/**", "a/b", true},         {"?.[ch]", "a.h", true},
        {"*.{c,{h,s}}", "a.s", true}, {"a{,b}", "a", true},          {"\\{a\\}", "{a}", true},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_strv char **globs = NULL;
        require_ok(globs_add(&globs, cases[i].glob, &err), err);
        if (globs_match(globs, cases[i].path) != cases[i].matches)
            fail_at(__FILE__, __LINE__, "%s against %s", cases[i].glob, cases[i].path);
    }
}

static struct buf view(const char *text)
{
    return (struct buf){.memory = (char *)text, .size = strlen(text)};
}

TEST(files_render, what_the_schema_forbids_is_refused)
{
    const struct {
        file_renderer *render;
        const char *reply;
        int result;
    } cases[] = {
        {files_render_stat, GOOD_ENTRY "}\n", 0},
        {files_render_stat, "", -EAGAIN},
        {files_render_stat, GOOD_ENTRY "}\n" GOOD_ENTRY "}\n", -EAGAIN},
        {files_render_list, GOOD_ENTRY ",\"more\":1}\n", -EAGAIN},
        {files_render_list, GOOD_ENTRY ",\"target\":\"\\u0000\"}\n", -EAGAIN},
        {files_render_list, ENTRY("\"a\"", "\"file\"", "420") "}\n", -EAGAIN},
        {files_render_list, ENTRY("null", "\"file\"", "420") "}\n", -EAGAIN},
        {files_render_list, ENTRY("\"/\xff\"", "\"file\"", "420") "}\n", -EAGAIN},
        {files_render_list, ENTRY("\"/a\"", "\"door\"", "420") "}\n", -EAGAIN},
        {files_render_list, ENTRY("\"/a\"", "\"file\"", "-1") "}\n", -EAGAIN},
        {files_render_list, ENTRY("\"/a\"", "\"file\"", "4096") "}\n", -EAGAIN},
        {files_render_list, "\n", -EAGAIN},
        {files_render_monitoring, "", -EAGAIN},
        {files_render_monitoring, "{\"enabled\":1}", -EAGAIN},
        {files_render_modified, "{\"enabled\":true,\"cursor\":\"<a>\"}", -EAGAIN},
        {files_render_modified, STATUS "{\"root\":\"/\",\"path\":\"a\",\"time\":1,\"kinds\":[\"chmod\"]}", 0},
        {files_render_modified, STATUS "{\"root\":\"/\",\"path\":\"a\",\"time\":1,\"kinds\":[\"eaten\"]}", -EAGAIN},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_json json_t *body = NULL;
        if (cases[i].render(NULL, view(cases[i].reply), &body, &err) != cases[i].result)
            fail_at(__FILE__, __LINE__, "%s", cases[i].reply);
    }
}

TEST(files_render, a_listing_is_bounded)
{
    cleanup_buf struct buf reply = {0};
    cleanup_json json_t *body = NULL;
    for (int i = 0; i <= ENVD_FILES_ENTRIES_MAX; i++)
        buf_puts(&reply, GOOD_ENTRY "}\n");
    require_int(files_render_list(NULL, reply, &body, &err), -EAGAIN);
    buf_clear(&reply);
    buf_printf(&reply, GOOD_ENTRY ",\"target\":\"%0*d\"}\n", (int)KIB(64), 0);
    require_int(files_render_list(NULL, reply, &body, &err), -EAGAIN);
}

TEST(files_render, a_guest_cannot_choose_just_any_failure)
{
    require_error(files_read_failure(422, view("{\"errno\":\"EACCES\",\"message\":\"no\"}"), &err), err, EPERM, "no");
    require_int(files_read_failure(422, view("{\"errno\":\"ESHUTDOWN\",\"message\":\"no\"}"), &err), -EIO);
    require_int(files_read_failure(422, view("{\"errno\":\"ENOENT\",\"message\":\"\"}"), &err), -EAGAIN);
    require_int(files_read_failure(401, view("{\"errno\":\"ENOENT\",\"message\":\"no\"}"), &err), -EAGAIN);
}
