/* Members are stopped as they are found and killed only at the end: a stopped process forks no more, and while it
 * lives its children can be told by their parent. */
#include "envd/process/tree.h"

#include <assert.h>
#include <search.h>
#include <signal.h>

#include "common/file.h"

#define ROUNDS_MAX 64

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static bool read_family(const char *pid, pid_t *ret_parent, pid_t *ret_session)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%.16s/stat", pid);
    cleanup_free char *stat = NULL;
    if (file_read(AT_FDCWD, path, &stat, NULL) < 0)
        return false;
    /* "pid (any text) S parent group session ..." */
    char *next = strrchr(stat, ')');
    if (!next || strlen(next) < 4)
        return false;
    *ret_parent = (pid_t)strtol(next + 4, &next, 10);
    (void)strtol(next, &next, 10);
    *ret_session = (pid_t)strtol(next, NULL, 10);
    return true;
}

/* Returns whether it found any. */
static bool stop_new_members(pid_t leader, void **members)
{
    cleanup_dir DIR *proc = opendir("/proc");
    bool found = false;
    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        int64_t number;
        if (parse_int(entry->d_name, 2, INT32_MAX, &number) < 0)
            continue;
        pid_t pid = (pid_t)number, parent, session;
        if (tfind(&pid, members, compare_pids) || !read_family(entry->d_name, &parent, &session) ||
            (session != leader && !tfind(&parent, members, compare_pids)))
            continue;
        kill(pid, SIGSTOP);
        tsearch(memcpy(xzalloc(sizeof(pid)), &pid, sizeof(pid)), members, compare_pids);
        found = true;
    }
    return found;
}

static void kill_member(void *member)
{
    kill(*(pid_t *)member, SIGKILL);
    free(member);
}

void tree_kill(pid_t leader, bool reaped)
{
    assert(leader > 1); /* kill(-1) would mean everything. */
    /* The number is given out again only after the session's last member has gone. */
    if (reaped && kill(leader, 0) == 0)
        return;
    kill(-leader, SIGSTOP); /* The whole group in one step, which no fork bomb outruns. */
    void *members = NULL;
    for (int round = 0; round < ROUNDS_MAX && stop_new_members(leader, &members); round++)
        continue;
    kill(-leader, SIGKILL);
    tdestroy(members, kill_member);
}
