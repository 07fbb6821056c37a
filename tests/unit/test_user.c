#include "envd/user.h"
#include "support.h"

static const struct user user = {.name = "ada", .home = "/home/ada"};
static struct error err;

TEST(user, paths_start_at_home_and_come_out_clean)
{
    const char *const cases[][2] = {
        {NULL, "/home/ada"},      {"", "/home/ada"},          {"~", "/home/ada"},           {"~/", "/home/ada"},
        {".", "/home/ada"},       {"~/a", "/home/ada/a"},     {"a/b", "/home/ada/a/b"},     {"a/~", "/home/ada/a/~"},
        {"./~a", "/home/ada/~a"}, {"../b", "/home/b"},        {"../../../..", "/"},         {"/", "/"},
        {"/../a", "/a"},          {"//a/./b//c/../", "/a/b"}, {"/.../..a/ ", "/.../..a/ "},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_free char *path = NULL;
        require_ok(user_resolve_path(&user, cases[i][0], &path, &err), err);
        require_text(path, cases[i][1]);
    }
}

TEST(user, other_homes_and_overlong_paths_are_refused)
{
    cleanup_free char *path = NULL, *overlong = xasprintf("/%0*d", PATH_MAX - 1, 0);
    require_error(user_resolve_path(&user, "~root/a", &path, &err), err, EINVAL,
                  "cannot expand another user's home directory in '~root/a'");
    require_error(user_resolve_path(&user, overlong, &path, &err), err, EINVAL, "the path is longer than 4095 bytes");
    require(!path);
}

TEST(user, accounts_are_found_by_their_whole_name)
{
    struct user found;
    require_ok(user_find("root", &found, &err), err);
    require(found.uid == 0 && found.gid == 0 && streq(found.name, "root"));
    require_error(user_find("root:x", &found, &err), err, EKEYREJECTED, "invalid username: 'root:x'");
}

TEST(user, an_id_without_a_name_is_given_as_a_number)
{
    char name[LOGIN_NAME_MAX];
    user_name_of(0, name);
    require_text(name, "root");
    user_name_of(4000000001, name);
    require_text(name, "4000000001");
    group_name_of(4000000002, name);
    require_text(name, "4000000002");
}
