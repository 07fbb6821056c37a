/* The candidates are the operator's, or else the host's and then a private one from Debian testing, which is unpacked
 * in the cache with its libraries and runs through its own loader. */
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/embed.h"
#include "common/file.h"
#include "common/log.h"
#include "container/criu.h"

#define PROBE_TIMEOUT SECONDS(60)
#define RETRY_DOWNLOAD_SECONDS 3600

EMBED_FILE(unpack_debian, UNPACK_DEBIAN_PATH);

/* Shared with the process that makes the trial, and cached as it is. */
struct verdict {
    char key[PATH_MAX + 128];
    struct error error;
    size_t features_size;
    char features[KIB(8)];
};

void criu_done(struct criu *criu)
{
    strv_free(TAKE(criu->command));
    buf_done(&criu->features);
}

/* In a network namespace of its own, or CRIU would put its lock into the host's firewall. */
static pid_t start_subject(void)
{
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) < 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        int null = open("/dev/null", O_RDWR);
        if (setsid() < 0 || unshare(CLONE_NEWNET) < 0 || chdir("/") < 0)
            _exit(1);
        for (int fd = 0; fd < 3; fd++)
            dup2(null, fd);
        close_range(3, ~0U, CLOSE_RANGE_CLOEXEC);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl("/bin/sleep", "sleep", "120", NULL);
        _exit(1);
    }
    close(ready[1]);
    while (read(ready[0], &(char){0}, 1) > 0)
        continue;
    close(ready[0]);
    return pid;
}

static int try_dump(const struct criu *criu, struct verdict *verdict, struct error *err)
{
    int r = criu_enter_scratch();
    pid_t subject = r < 0 ? -1 : start_subject();
    if (subject < 0)
        return error_set(err, errno, "set up a trial dump");

    cleanup_criu_run struct criu_run run = criu_begin(criu, "dump", CRIU_SCRATCH);
    strv_push(&run.argv, xasprintf("--tree=%d", subject));
    r = criu_start(criu, &run, NULL, NULL, err);
    if (r >= 0)
        r = criu_wait(&run, clock_monotonic() + PROBE_TIMEOUT, err);
    kill(subject, SIGKILL);
    waitpid(subject, NULL, 0);

    cleanup_close int features = open(CRIU_SCRATCH "/criu.kdat", O_RDONLY | O_CLOEXEC);
    ssize_t size = read(features, verdict->features, sizeof(verdict->features));
    verdict->features_size = size > 0 && size < (ssize_t)sizeof(verdict->features) ? (size_t)size : 0;
    return r;
}

static void make_trial(const struct criu *criu, struct verdict *verdict)
{
    error_format(&verdict->error, EIO, false, "the trial dump did not finish");
    pid_t pid = fork();
    if (pid == 0) {
        if (try_dump(criu, verdict, &verdict->error) >= 0)
            verdict->error.code = 0;
        _exit(0);
    }
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static bool recall(const char *path, struct verdict *verdict)
{
    struct verdict earlier;
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, &earlier, sizeof(earlier)) != sizeof(earlier) ||
        memcmp(earlier.key, verdict->key, sizeof(earlier.key)) != 0 || earlier.features_size > sizeof(earlier.features))
        return false;
    *verdict = earlier;
    return true;
}

/* Takes the command, whose last word is the program. */
static int consider(struct criu *criu, char **command, const char *cache_dir, struct error *err)
{
    criu_done(criu);
    criu->command = command;
    const char *program = command[strv_length(command) - 1];
    struct stat st;
    cleanup_free char *boot = NULL, *path = xasprintf("%s/criu.verdict", cache_dir);
    if (stat(program, &st) < 0 || file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &boot, NULL) < 0)
        return error_set(err, errno, "%s", program);
    struct verdict *verdict = mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (verdict == MAP_FAILED)
        return error_set(err, errno, "try %s", program);

    snprintf(verdict->key, sizeof(verdict->key), "%s %jd %s", boot, (intmax_t)st.st_ctime, program);
    if (!recall(path, verdict)) {
        make_trial(criu, verdict);
        if (verdict->error.code == 0)
            file_replace(path, 0600, verdict, sizeof(*verdict), NULL);
    }
    buf_append(&criu->features, verdict->features, verdict->features_size);
    int r = verdict->error.code == 0
                ? 0
                : error_say(err, EIO, "%s fails a trial dump: %s", program, verdict->error.message);
    munmap(verdict, sizeof(*verdict));
    return r;
}

static char **plain_command(const char *program)
{
    char **command = NULL;
    strv_push(&command, xstrdup(program));
    return command;
}

static char **private_command(const char *tree)
{
    glob_t loaders;
    cleanup_free char *pattern = xasprintf("%s/usr/lib/*-linux-gnu/ld-linux*", tree);
    if (glob(pattern, 0, NULL, &loaders) != 0)
        return NULL;
    const char *loader = loaders.gl_pathv[0];
    char **command = plain_command(loader);
    strv_push(&command, xstrdup("--library-path"));
    strv_push(&command, xstrndup(loader, (size_t)(strrchr(loader, '/') - loader)));
    strv_push(&command, xasprintf("%s/usr/sbin/criu", tree));
    globfree(&loaders);
    return command;
}

/* A failure is remembered for a while, so that an offline host does not wait for it at every start. */
static int download(const char *cache_dir, const char *tree, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s.new", tree), *failure = xasprintf("%s.failed", tree), *why = NULL;
    cleanup_close int lock = open(cache_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(err, errno, "lock %s", cache_dir);
    struct stat st;
    if (stat(tree, &st) == 0)
        return 0;
    if (stat(failure, &st) == 0 && time(NULL) - st.st_mtime < RETRY_DOWNLOAD_SECONDS &&
        file_read(AT_FDCWD, failure, &why, NULL) >= 0)
        return error_say(err, EIO, "%s (remove %s to try again now)", why, failure);

    log_progress("fetching CRIU from Debian testing into %s, once per host", tree);
    int r = tree_remove(temporary, err);
    if (r >= 0)
        r = command_run(
            (const char *[]){"sh", "-c", unpack_debian, "unpack-debian", temporary, "testing", "criu", NULL}, err);
    if (r >= 0) {
        cleanup_close int unpacked = open(temporary, O_RDONLY | O_CLOEXEC);
        if (syncfs(unpacked) < 0 || rename(temporary, tree) < 0)
            r = error_set(err, errno, "keep %s", tree);
    }
    if (r < 0) {
        tree_remove(temporary, NULL);
        file_write(AT_FDCWD, failure, 0644, err->message, NULL);
    }
    return r;
}

static int search(struct criu *criu, const char *cache_dir, bool obtain, struct error *err)
{
    static const char *const usual[] = {"/usr/local/sbin/criu", "/usr/sbin/criu"};
    cleanup_free char *absolute = realpath(cache_dir, NULL);
    cleanup_free char *tree = xasprintf("%s/criu", absolute ? absolute : cache_dir);

    /* One that we fetched comes first: it is there because the host's own did not do. */
    char **command = private_command(tree);
    int r = command ? consider(criu, command, cache_dir, err) : error_say(err, ENOENT, "CRIU is not installed");
    for (size_t i = 0; r < 0 && i < ARRAY_SIZE(usual); i++)
        if (access(usual[i], X_OK) == 0)
            r = consider(criu, plain_command(usual[i]), cache_dir, err);
    if (r >= 0 || command)
        return r;
    if (!obtain)
        return error_wrap(err, r, "the next start will try to fetch CRIU, because");

    r = download(cache_dir, tree, err);
    if (r < 0)
        return error_wrap(err, r, "no CRIU here works, and fetching one failed");
    command = private_command(tree);
    return command ? consider(criu, command, cache_dir, err)
                   : error_say(err, ENOENT, "%s is incomplete: remove it", tree);
}

int criu_find(struct criu *criu, const char *setting, const char *cache_dir, bool obtain, struct error *err)
{
    if (streq(setting, "none"))
        return error_say(err, ENOTSUP, "the settings say 'criu: none'");
    if (streq(setting, "auto"))
        return search(criu, cache_dir, obtain, err);
    cleanup_free char *absolute = realpath(setting, NULL);
    return consider(criu, plain_command(absolute ? absolute : setting), cache_dir, err);
}
