#include "engine/template/reference.h"
#include "support.h"

static struct reference reference;
static struct error err;

TEST(reference, is_split_and_lowercased)
{
    const char *const cases[][4] = {
        {"base", "", "base", "default"},
        {"My_App-2:V1.0", "", "my_app-2", "v1.0"},
        {"Team/app", "team", "app", "default"},
        {"team/app:default", "team", "app", "default"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        require_ok(reference_parse(cases[i][0], &reference, &err), err);
        require_text(reference.space, cases[i][1]);
        require_text(reference.name, cases[i][2]);
        require_text(reference.tag, cases[i][3]);
        require_int(reference.tagged, strchr(cases[i][0], ':') != NULL);
    }
}

TEST(reference, an_empty_or_odd_part_is_refused)
{
    const char *const cases[] = {"", ":x", "a:", "/a", "a/", "a/b/c", "a:b:c", "a:b/c", "a.b", "../a", "a b", "é"};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        require_int(reference_parse(cases[i], &reference, &err), -EINVAL);
    require_error(reference_parse("A!", &reference, &err), err, EINVAL,
                  "'A!' is not a valid name: use 1 to 128 letters, digits, '_' and '-', with an optional ':tag'");
}

TEST(reference, a_long_name_is_refused_and_never_cut)
{
    char name[NAME_SIZE + 1] = "";
    memset(name, 'a', NAME_SIZE);
    require_int(reference_parse(name, &reference, &err), -EINVAL);
    require_ok(reference_parse(name + 1, &reference, &err), err);
    require_text(reference.name, name + 1);
}
