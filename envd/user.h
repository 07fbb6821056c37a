/* The guest's accounts, read from its own /etc/passwd and /etc/group, and paths as those users mean them.
 * Safe on any thread. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "common/error.h"

#define USER_GROUPS_MAX 256

struct user {
    char name[LOGIN_NAME_MAX];
    char home[PATH_MAX];
    uid_t uid;
    gid_t gid;
};

/* An empty name means the sandbox's default user. An unknown one is -EKEYREJECTED. */
int user_find(const char *name, struct user *ret, struct error *err);
/* Returns how many groups it put in `groups`, the primary one first. */
size_t user_groups(const struct user *user, gid_t *groups, size_t max);

/* Any change of ids marks all of envd's memory as not dumpable. Hold this from then until that is undone: a child that
 * has become a user and still shares the memory is safe from ptrace only by that mark. */
extern pthread_mutex_t user_change_lock;

/* Gives this thread the user's rights to files in place of root's. Call user_resign() afterwards, even if it fails. */
int user_assume(const struct user *user, struct error *err);
void user_resign(void);

/* The name, or else the number. */
void user_name_of(uid_t uid, char name[static LOGIN_NAME_MAX]);
void group_name_of(gid_t gid, char name[static LOGIN_NAME_MAX]);

/* Makes a clean absolute path. Empty is the template's workdir, else home; "~" and relative paths start at home. */
int user_resolve_path(const struct user *user, const char *path, char **ret, struct error *err);
/* Makes the directories above `path`. Those that were missing go to the user. */
int user_make_parents(const struct user *user, const char *path, struct error *err);
