/* The process holds a lock on the file, so a new server finds that of the old one, and keeps it. */
#include "engine/cluster/fence.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/file.h"

#define LOOK_INTERVAL 100
#define HELD_FD 3

int64_t fence_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

int fence_open(struct fence *fence, const char *path, const struct brake *brake, struct error *err)
{
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *shared = fd < 0 || ftruncate(fd, sizeof(int64_t)) < 0
                       ? MAP_FAILED
                       : mmap(NULL, sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        return error_set(err, errno, "open %s", path);
    *fence = (struct fence){xstrdup(path), *brake, shared};
    return 0;
}

void fence_close(struct fence *fence)
{
    if (fence->deadline)
        munmap((void *)fence->deadline, sizeof(int64_t));
    free(fence->path);
    *fence = (struct fence){0};
}

static void write_knob(const char *path, const char *text)
{
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        write_all(fd, text, strlen(text));
}

void fence_set(const struct fence *fence, bool frozen)
{
    write_knob(fence->brake.path, frozen ? fence->brake.on : fence->brake.off);
}

bool fence_is_set(const struct fence *fence)
{
    cleanup_free char *state = NULL;
    return file_read(AT_FDCWD, fence->brake.path, &state, NULL) >= 0 && !streq(state, fence->brake.off);
}

/* It is forked from a process with threads, so it makes only system calls. */
static _Noreturn void keep_watch(const struct fence *fence, int held)
{
    setsid();
    prctl(PR_SET_NAME, "alcove-fence");
    write_knob("/proc/self/oom_score_adj", "-1000");
    dup2(held, HELD_FD);
    close_range(0, HELD_FD - 1, 0);
    close_range(HELD_FD + 1, ~0U, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (struct stat st; fstat(HELD_FD, &st) == 0 && st.st_nlink > 0;) {
        if (fence_clock() >= *fence->deadline)
            fence_set(fence, true);
        clock_sleep(LOOK_INTERVAL);
    }
    _exit(0);
}

int fence_extend(struct fence *fence, int64_t deadline, struct error *err)
{
    *fence->deadline = deadline;
    cleanup_close int held = open(fence->path, O_RDONLY | O_CLOEXEC);
    if (held < 0 || flock(held, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? 0 : error_set(err, errno, "lock %s", fence->path);
    pid_t child = fork();
    if (child == 0) {
        pid_t watcher = fork();
        if (watcher == 0)
            keep_watch(fence, held);
        _exit(watcher < 0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        return error_say(err, EIO, "cannot start the process that guards the lease");
    return 0;
}

void fence_remove(const char *path)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && unlink(path) == 0)
        flock(fd, LOCK_EX);
}
