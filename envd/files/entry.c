#include "envd/files/entry.h"

#include <sys/stat.h>

#include "envd/files/metadata.h"

/* As Go prints a file mode: a letter for each special quality, or a dash, and then the nine bits. */
static json_t *describe_permissions(mode_t mode)
{
    const struct {
        bool holds;
        char letter;
    } qualities[] = {
        {S_ISDIR(mode), 'd'},  {S_ISLNK(mode), 'L'},  {S_ISBLK(mode) || S_ISCHR(mode), 'D'},
        {S_ISFIFO(mode), 'p'}, {S_ISSOCK(mode), 'S'}, {mode & S_ISUID, 'u'},
        {mode & S_ISGID, 'g'}, {S_ISCHR(mode), 'c'},  {mode & S_ISVTX, 't'},
    };
    char text[ARRAY_SIZE(qualities) + 9];
    size_t size = 0;
    for (size_t i = 0; i < ARRAY_SIZE(qualities); i++)
        if (qualities[i].holds)
            text[size++] = qualities[i].letter;
    if (size == 0)
        text[size++] = '-';
    for (int bit = 0; bit < 9; bit++)
        text[size++] = (mode & (0400U >> bit) ? "rwx" : "---")[bit % 3];
    return json_stringn(text, size);
}

static const char *describe_type(mode_t mode)
{
    if (S_ISDIR(mode))
        return "FILE_TYPE_DIRECTORY";
    return S_ISREG(mode) ? "FILE_TYPE_FILE" : NULL;
}

static void look_up_names(struct entry_context *context, const struct stat *st)
{
    if (isempty(context->owner) || context->uid != st->st_uid)
        user_name_of(st->st_uid, context->owner);
    if (isempty(context->group) || context->gid != st->st_gid)
        group_name_of(st->st_gid, context->group);
    context->uid = st->st_uid;
    context->gid = st->st_gid;
}

int entry_describe(struct entry_context *context, const char *path, json_t **ret, struct error *err)
{
    struct stat st, target;
    if (lstat(path, &st) < 0)
        return error_set(err, errno == ENOTDIR ? ENOENT : errno, "%s", path);

    /* A link has the type and mode of what it leads to. One that leads nowhere has neither, and is its own target. */
    bool is_link = S_ISLNK(st.st_mode);
    cleanup_free char *resolved = is_link ? realpath(path, NULL) : NULL;
    mode_t mode = st.st_mode;
    if (is_link)
        mode = resolved && stat(resolved, &target) == 0 ? target.st_mode : 0;

    *ret = json_pack("{s:o, s:s*, s:o}", "name", json_text(path[1] ? strrchr(path, '/') + 1 : path), "type",
                     describe_type(mode), "path", json_text(path));
    if (context->brief)
        return 0;

    look_up_names(context, &st);
    json_object_update_new(
        *ret, json_pack("{s:o, s:i, s:o, s:o, s:o, s:o, s:o*}", "size", json_sprintf("%jd", (intmax_t)st.st_size),
                        "mode", (int)(mode & 0777), "permissions", describe_permissions(st.st_mode), "owner",
                        json_text(context->owner), "group", json_text(context->group), "modifiedTime",
                        json_time(SECONDS(st.st_mtim.tv_sec) + st.st_mtim.tv_nsec / 1000000), "metadata",
                        metadata_load(path)));
    if (is_link) {
        json_object_set_new(*ret, "symlinkTarget", json_text(resolved ? resolved : path));
        json_object_set_new(*ret, "isSymlink", json_true());
    }
    return 0;
}

bool entry_is_directory(const char *path)
{
    struct stat st;
    return lstat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

char *entry_join(const char *directory, const char *name)
{
    if (isempty(directory) || isempty(name))
        return xasprintf("%s%s", directory, name);
    return xasprintf("%s/%s", streq(directory, "/") ? "" : directory, name);
}
