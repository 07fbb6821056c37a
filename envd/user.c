#include "envd/user.h"

#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "envd/identity.h"

#define ENTRY_MAX KIB(16)

pthread_mutex_t user_change_lock = PTHREAD_MUTEX_INITIALIZER;

/* By name, or by uid if that is NULL. */
static bool find_account(const char *name, uid_t uid, struct user *ret)
{
    cleanup_file FILE *file = fopen("/etc/passwd", "re");
    char text[ENTRY_MAX];
    for (struct passwd entry, *found; file && fgetpwent_r(file, &entry, text, sizeof(text), &found) == 0;) {
        if (name ? !streq(entry.pw_name, name) : entry.pw_uid != uid)
            continue;
        TEXT_COPY(ret->name, entry.pw_name);
        TEXT_COPY(ret->home, entry.pw_dir);
        ret->uid = entry.pw_uid;
        ret->gid = entry.pw_gid;
        return true;
    }
    return false;
}

int user_find(const char *name, struct user *ret, struct error *err)
{
    if (isempty(name))
        name = identity_user();
    return find_account(name, 0, ret) ? 0 : error_say(err, EKEYREJECTED, "invalid username: '%s'", name);
}

void user_name_of(uid_t uid, char name[static LOGIN_NAME_MAX])
{
    struct user user;
    if (find_account(NULL, uid, &user))
        text_copy(name, LOGIN_NAME_MAX, user.name);
    else
        snprintf(name, LOGIN_NAME_MAX, "%u", uid);
}

size_t user_groups(const struct user *user, gid_t *groups, size_t max)
{
    size_t count = 0;
    groups[count++] = user->gid;
    cleanup_file FILE *file = fopen("/etc/group", "re");
    char text[ENTRY_MAX];
    for (struct group entry, *found; file && count < max && fgetgrent_r(file, &entry, text, sizeof(text), &found) == 0;)
        if (entry.gr_gid != user->gid && strv_contains(entry.gr_mem, user->name))
            groups[count++] = entry.gr_gid;
    return count;
}

/* By a bare system call, since libc's would change the groups of every thread. */
static bool set_file_ids(uid_t uid, gid_t gid, const gid_t *groups, size_t count)
{
    pthread_mutex_lock(&user_change_lock);
    setfsuid(uid);
    setfsgid(gid);
    bool grouped = syscall(SYS_setgroups, count, groups) == 0;
    prctl(PR_SET_DUMPABLE, 1);
    pthread_mutex_unlock(&user_change_lock);
    return grouped && (uid_t)setfsuid((uid_t)-1) == uid && (gid_t)setfsgid((gid_t)-1) == gid;
}

int user_assume(const struct user *user, struct error *err)
{
    gid_t groups[USER_GROUPS_MAX];
    size_t count = user_groups(user, groups, ARRAY_SIZE(groups));
    return set_file_ids(user->uid, user->gid, groups, count) ? 0 : error_set(err, EPERM, "act as '%s'", user->name);
}

void user_resign(void)
{
    set_file_ids(0, 0, NULL, 0);
}

void group_name_of(gid_t gid, char name[static LOGIN_NAME_MAX])
{
    cleanup_file FILE *file = fopen("/etc/group", "re");
    char text[ENTRY_MAX];
    for (struct group entry, *found; file && fgetgrent_r(file, &entry, text, sizeof(text), &found) == 0;) {
        if (entry.gr_gid == gid) {
            text_copy(name, LOGIN_NAME_MAX, entry.gr_name);
            return;
        }
    }
    snprintf(name, LOGIN_NAME_MAX, "%u", gid);
}

/* Folds ".", ".." and repeated slashes, by the text alone. Destroys `path`. */
static char *clean_path(char *path)
{
    cleanup_buf struct buf clean = {0};
    for (char *part; (part = strsep(&path, "/"));) {
        if (streq(part, "..")) {
            while (clean.size > 0 && buf_data(&clean)[--clean.size] != '/')
                continue;
        } else if (!isempty(part) && !streq(part, ".")) {
            buf_printf(&clean, "/%s", part);
        }
    }
    return clean.size > 0 ? buf_take_string(&clean) : xstrdup("/");
}

int user_resolve_path(const struct user *user, const char *path, char **ret, struct error *err)
{
    if (isempty(path))
        path = identity_workdir();
    if (path[0] == '~' && path[1] != '/' && path[1] != '\0')
        return error_say(err, EINVAL, "cannot expand another user's home directory in '%s'", path);
    if (strlen(path) >= PATH_MAX)
        return error_say(err, EINVAL, "the path is longer than %d bytes", PATH_MAX - 1);

    cleanup_free char *whole = xasprintf("%s/%s", path[0] == '/' ? "" : user->home, path + (path[0] == '~'));
    *ret = clean_path(whole);
    return 0;
}

int user_make_parents(const struct user *user, const char *path, struct error *err)
{
    cleanup_free char *copy = xstrdup(path);
    return dir_make(dirname(copy), 0755, user->uid, user->gid, err);
}
