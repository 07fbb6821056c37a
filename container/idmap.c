#include "container/idmap.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/file.h"

int idmap_write(pid_t pid, struct error *err)
{
    static const char *const maps[] = {"uid_map", "gid_map"};
    for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
        char path[64];
        snprintf(path, sizeof(path), "/proc/%d/%s", pid, maps[i]);
        int r = file_set(AT_FDCWD, path, err, "0 %u %u", GUEST_ID_BASE, GUEST_ID_COUNT);
        if (r < 0)
            return r;
    }
    return 0;
}

int idmap_open(struct error *err)
{
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, 0);
    if (pid < 0)
        return error_set(err, errno, "make a user namespace");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
        _exit(0);
    }

    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    int r = idmap_write(pid, err);
    if (r >= 0 && (r = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        r = error_set(err, errno, "open %s", path);
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return r;
}
