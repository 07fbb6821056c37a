/* Makes one target a libFuzzer program. It keeps all its files below its working directory, where it puts the seeds
 * into corpus/. Landlock keeps it from writing elsewhere, since the fault that it finds may be a path that escapes. */
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "fuzz.h"

#define LANDLOCK_REFER (1ULL << 13) /* Linux 5.19 */
#define LANDLOCK_READING (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define LANDLOCK_WRITING ((2 * LANDLOCK_REFER - 1) & ~LANDLOCK_READING)

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int confine_to_working_directory(struct error *err)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = LANDLOCK_WRITING};
    cleanup_close int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    cleanup_close int here = open(".", O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr allowed = {.allowed_access = LANDLOCK_WRITING, .parent_fd = here};
    if (rules < 0 || syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &allowed, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_landlock_restrict_self, rules, 0) < 0)
        return error_set(err, errno, "confine the target with Landlock");
    cleanup_free char *path = getcwd(NULL, 0);
    return path && setenv("TMPDIR", path, true) == 0 ? 0 : error_set(err, errno, "find the working directory");
}

static int plant_seeds(struct error *err)
{
    int r = dir_make("corpus", 0755, (uid_t)-1, (gid_t)-1, err);
    for (size_t i = 0; r >= 0 && i < fuzz_targets->seed_count; i++) {
        cleanup_free char *path = xasprintf("corpus/seed-%zu", i);
        r = file_replace(path, 0644, fuzz_targets->seeds[i].data, fuzz_targets->seeds[i].size, err);
    }
    return r;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct error err;
    if (confine_to_working_directory(&err) < 0 || plant_seeds(&err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        exit(EXIT_FAILURE);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_targets->run((struct input){(const char *)data, size});
    return 0;
}
