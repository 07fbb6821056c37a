#include "cgroup/cgroup.h"

#include <inttypes.h>
#include <mntent.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/pidfd.h>

#include "common/clock.h"
#include "common/file.h"

#define PURGE_TIMEOUT SECONDS(60)
#define FREEZE_TIMEOUT SECONDS(10)
#define CPU_PERIOD_USEC 100000
#define MEMORY_HEADROOM MIB(32) /* Without some, a guest that has shrunk would run out at once. */
#define V2_CONTROLLERS "+memory +pids +cpuset +cpu"
#define OWN_GROUP "init"
#define VACATE_ATTEMPTS 20 /* A health check may enter the container at any time. */

const char *const controller_names[CGROUP_COUNT] = {"memory", "pids", "cpuset", "cpu", "cpuacct", "freezer"};

DEFINE_CLEANUP(FILE *, endmntent)

static int use_v2(struct cgroups *cgroups, const char *mount, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/cgroup.controllers", mount), *list = NULL;
    int r = file_read(AT_FDCWD, path, &list, err);
    if (r < 0)
        return r;
    cleanup_free char *padded = xasprintf(" %s ", list);
    cgroups->v2 = true;
    for (enum controller c = 0; c < CGROUP_COUNT; c++) {
        cleanup_free char *word = xasprintf(" %s ", controller_names[c]);
        free(cgroups->mounts[c]);
        /* On v2, accounting and freezing need no controller. */
        cgroups->mounts[c] = c >= CGROUP_CPUACCT || strstr(padded, word) ? xstrdup(mount) : NULL;
    }
    return 0;
}

int cgroups_find(struct cgroups *cgroups, const char *server, struct error *err)
{
    *cgroups = (struct cgroups){.server = xstrdup(server)};
    CLEANUP(endmntent) FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table || sched_getaffinity(0, sizeof(cgroups->cpus), &cgroups->cpus) < 0)
        return error_set(err, errno, "look for cgroups");

    cleanup_free char *unified = NULL;
    char text[4096];
    for (struct mntent entry; getmntent_r(table, &entry, text, sizeof(text));) {
        if (streq(entry.mnt_type, "cgroup2") && !unified)
            unified = xstrdup(entry.mnt_dir);
        for (enum controller c = 0; c < CGROUP_COUNT && streq(entry.mnt_type, "cgroup"); c++)
            if (!cgroups->mounts[c] && hasmntopt(&entry, controller_names[c]))
                cgroups->mounts[c] = xstrdup(entry.mnt_dir);
    }
    int r = !cgroups->mounts[CGROUP_MEMORY] && unified ? use_v2(cgroups, unified, err) : 0;
    for (enum controller c = 0; c < CGROUP_COUNT && r >= 0; c++) {
        if (!cgroups->mounts[c])
            r = error_say(err, ENOENT, "the cgroup controller '%s' is missing", controller_names[c]);
        else if (access(cgroups->mounts[c], W_OK) < 0)
            r = error_set(err, errno, "cannot write to %s", cgroups->mounts[c]);
    }
    return r;
}

void cgroups_done(struct cgroups *cgroups)
{
    for (enum controller c = 0; c < CGROUP_COUNT; c++)
        free(TAKE(cgroups->mounts[c]));
    free(TAKE(cgroups->server));
}

char *cgroups_path(const struct cgroups *cgroups, enum controller controller, const char *slot)
{
    return xasprintf("%s/%s/%s", cgroups->mounts[controller], cgroups->server, slot);
}

/* True for one controller of each hierarchy. */
static bool leads_hierarchy(const struct cgroups *cgroups, enum controller controller)
{
    for (enum controller earlier = 0; earlier < controller; earlier++)
        if (streq(cgroups->mounts[earlier], cgroups->mounts[controller]))
            return false;
    return cgroups->mounts[controller];
}

static char *knob_path(const struct cgroups *cgroups, enum controller controller, const char *slot, const char *knob)
{
    return xasprintf("%s/%s/%s/%s", cgroups->mounts[controller], cgroups->server, slot, knob);
}

static int set_text(const struct cgroups *cgroups, enum controller controller, const char *slot, const char *knob,
                    const char *value, struct error *err)
{
    cleanup_free char *path = knob_path(cgroups, controller, slot, knob);
    return file_set(AT_FDCWD, path, err, "%s", value);
}

static int set_number(const struct cgroups *cgroups, enum controller controller, const char *slot, const char *knob,
                      int64_t value, struct error *err)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRId64, value);
    return set_text(cgroups, controller, slot, knob, text, err);
}

/* `key` is as for file_read_number(). */
static int get_number(const struct cgroups *cgroups, enum controller controller, const char *slot, const char *knob,
                      const char *key, int64_t *ret, struct error *err)
{
    cleanup_free char *path = knob_path(cgroups, controller, slot, knob);
    int r = file_read_number(AT_FDCWD, path, key, ret);
    return r < 0 ? error_set(err, r, "read %s", path) : 0;
}

static int make_directories(const struct cgroups *cgroups, const char *slot, struct error *err)
{
    for (enum controller c = 0; c < CGROUP_COUNT; c++) {
        cleanup_free char *path = cgroups_path(cgroups, c, slot);
        if (leads_hierarchy(cgroups, c) && mkdir(path, 0755) < 0 && errno != EEXIST)
            return error_set(err, errno, "make the cgroup %s", path);
    }
    return 0;
}

/* A v1 cpuset starts with no CPUs and no memory nodes. */
static int inherit_from_root(const struct cgroups *cgroups, const char *knob, struct error *err)
{
    cleanup_free char *path = knob_path(cgroups, CGROUP_CPUSET, "..", knob), *value = NULL;
    int r = file_read(AT_FDCWD, path, &value, err);
    return r < 0 ? r : set_text(cgroups, CGROUP_CPUSET, "", knob, value, err);
}

/* In a container, the root that we see is an ordinary group, which cannot both have processes and hand controllers
 * down. So the container's own processes move to a group beside the guests'. */
static int vacate_root(const struct cgroups *cgroups, struct error *err)
{
    cleanup_free char *root = knob_path(cgroups, CGROUP_MEMORY, "..", "cgroup.procs"), *pids = NULL;
    cleanup_free char *group = cgroups_path(cgroups, CGROUP_MEMORY, "../" OWN_GROUP);
    if (mkdir(group, 0755) < 0 && errno != EEXIST)
        return error_set(err, errno, "make the cgroup %s", group);
    int r = file_read(AT_FDCWD, root, &pids, err);
    for (char *rest = pids, *pid; r >= 0 && !isempty(rest) && (pid = strsep(&rest, "\n"));) {
        r = set_text(cgroups, CGROUP_MEMORY, "../" OWN_GROUP, "cgroup.procs", pid, err);
        r = r == -ESRCH ? 0 : r;
    }
    return r;
}

static int delegate_from_root(const struct cgroups *cgroups, struct error *err)
{
    for (int attempt = 0;; attempt++) {
        int r = set_text(cgroups, CGROUP_MEMORY, "..", "cgroup.subtree_control", V2_CONTROLLERS, err);
        if (r != -EBUSY || attempt == VACATE_ATTEMPTS || (r = vacate_root(cgroups, err)) < 0)
            return r;
    }
}

int cgroups_make_parent(const struct cgroups *cgroups, int64_t memory_max, struct error *err)
{
    int r = make_directories(cgroups, "", err);
    if (r < 0)
        return r;
    if (cgroups->v2) {
        /* The root must hand the controllers down before we can. Most hosts' init has it do so already. */
        r = set_text(cgroups, CGROUP_MEMORY, "", "cgroup.subtree_control", V2_CONTROLLERS, err);
        if (r == -ENOENT)
            r = delegate_from_root(cgroups, err);
        if (r >= 0)
            r = set_text(cgroups, CGROUP_MEMORY, "", "cgroup.subtree_control", V2_CONTROLLERS, err);
        return r < 0 ? r : set_number(cgroups, CGROUP_MEMORY, "", "memory.max", memory_max, err);
    }
    r = inherit_from_root(cgroups, "cpuset.cpus", err);
    if (r >= 0)
        r = inherit_from_root(cgroups, "cpuset.mems", err);
    if (r >= 0)
        r = set_text(cgroups, CGROUP_CPUSET, "", "cgroup.clone_children", "1", err);
    return r < 0 ? r : set_number(cgroups, CGROUP_MEMORY, "", "memory.limit_in_bytes", memory_max, err);
}

/* Guests take turns around the host's CPUs. A set of CPUs, unlike a quota, is a limit that nproc can see. */
static char *choose_cpus(const cpu_set_t *allowed, int64_t count)
{
    static atomic_uint turn;
    unsigned total = (unsigned)CPU_COUNT(allowed), first = atomic_fetch_add(&turn, (unsigned)count) % total;
    cleanup_buf struct buf list = {0};
    for (unsigned cpu = 0, index = 0; index < total; cpu++)
        if (CPU_ISSET(cpu, allowed) && (index++ + total - first) % total < count)
            buf_printf(&list, "%s%u", list.size > 0 ? "," : "", cpu);
    return buf_take_string(&list);
}

static int limit_memory(const struct cgroups *cgroups, const char *slot, int64_t bytes, struct error *err)
{
    int r = set_number(cgroups, CGROUP_MEMORY, slot, cgroups->v2 ? "memory.max" : "memory.limit_in_bytes", bytes, err);
    if (r < 0)
        return r;
    r = cgroups->v2 ? set_number(cgroups, CGROUP_MEMORY, slot, "memory.swap.max", 0, err)
                    : set_number(cgroups, CGROUP_MEMORY, slot, "memory.memsw.limit_in_bytes", bytes, err);
    return r == -ENOENT ? 0 : r; /* The kernel may not account for swap. */
}

int cgroups_make(const struct cgroups *cgroups, const char *slot, const struct resources *resources, struct error *err)
{
    cleanup_free char *cpus = choose_cpus(&cgroups->cpus, resources->cpus);
    int r = make_directories(cgroups, slot, err);
    if (r >= 0)
        r = limit_memory(cgroups, slot, MIB(resources->memory_mib), err);
    if (r >= 0)
        r = set_number(cgroups, CGROUP_PIDS, slot, "pids.max", resources->processes, err);
    return r < 0 ? r : set_text(cgroups, CGROUP_CPUSET, slot, "cpuset.cpus", cpus, err);
}

static int count_cpus(const struct cgroups *cgroups, const char *slot, int64_t *ret, struct error *err)
{
    cleanup_free char *path = knob_path(cgroups, CGROUP_CPUSET, slot, "cpuset.cpus"), *list = NULL;
    int r = file_read(AT_FDCWD, path, &list, err);
    *ret = 0;
    for (char *rest = list, *range; (range = strsep(&rest, ","));) {
        int64_t first = strtoll(range, &range, 10);
        *ret += 1 + (*range == '-' ? strtoll(range + 1, NULL, 10) - first : 0);
    }
    return r;
}

int cgroups_set_quota(const struct cgroups *cgroups, const char *slot, int64_t cpus, struct error *err)
{
    int64_t count;
    int r = count_cpus(cgroups, slot, &count, err);
    return r < 0 ? r
                 : set_number(cgroups, CGROUP_CPU, slot, cgroups->v2 ? "cpu.max" : "cpu.cfs_quota_us",
                              MIN(cpus, count) * CPU_PERIOD_USEC, err);
}

/* The limit with swap may never be the lower of the two. */
static int grow_v1(const struct cgroups *cgroups, const char *slot, int64_t bytes, struct error *err)
{
    set_number(cgroups, CGROUP_MEMORY, slot, "memory.memsw.limit_in_bytes", bytes, NULL);
    return limit_memory(cgroups, slot, bytes, err);
}

/* v2 meets a limit by killing where v1 says EBUSY. So the room is made first, while the guest cannot take it again. */
static int shrink_v2(const struct cgroups *cgroups, const char *slot, int64_t bytes, struct error *err)
{
    int64_t was_frozen = 0, used = 0, deadline = clock_monotonic() + FREEZE_TIMEOUT;
    int r = get_number(cgroups, CGROUP_FREEZER, slot, "cgroup.freeze", "", &was_frozen, err);
    if (r < 0)
        return r;
    r = cgroups_freeze(cgroups, slot, true, deadline, err);
    if (r >= 0)
        r = get_number(cgroups, CGROUP_MEMORY, slot, "memory.current", "", &used, err);
    if (r >= 0 && used > bytes) {
        set_number(cgroups, CGROUP_MEMORY, slot, "memory.reclaim", used - bytes + MEMORY_HEADROOM, NULL);
        r = get_number(cgroups, CGROUP_MEMORY, slot, "memory.current", "", &used, err);
    }
    if (r >= 0)
        r = used > bytes ? -EBUSY : limit_memory(cgroups, slot, bytes, err);
    int thawed = was_frozen ? 0 : cgroups_freeze(cgroups, slot, false, deadline, r < 0 ? NULL : err);
    return r < 0 ? r : thawed;
}

static int resize_memory(const struct cgroups *cgroups, const char *slot, int64_t old, int64_t bytes, struct error *err)
{
    if (bytes >= old)
        return cgroups->v2 ? limit_memory(cgroups, slot, bytes, err) : grow_v1(cgroups, slot, bytes, err);
    int64_t private = 0, shared = 0;
    int r = get_number(cgroups, CGROUP_MEMORY, slot, "memory.stat", cgroups->v2 ? "anon " : "rss ", &private, err);
    if (r >= 0)
        r = get_number(cgroups, CGROUP_MEMORY, slot, "memory.stat", "shmem ", &shared, err);
    if (r >= 0 && private + shared + MEMORY_HEADROOM > bytes)
        r = -EBUSY;
    else if (r >= 0 && cgroups->v2)
        r = shrink_v2(cgroups, slot, bytes, err);
    else if (r >= 0 && (r = limit_memory(cgroups, slot, bytes, err)) < 0)
        grow_v1(cgroups, slot, old, NULL);
    return r == -EBUSY
               ? error_say(err, ENOMEM, "the sandbox uses too much memory to shrink to %" PRId64 " MiB", bytes / MIB(1))
               : r;
}

int cgroups_resize(const struct cgroups *cgroups, const char *slot, const struct resources *size, struct error *err)
{
    struct usage now;
    int64_t count = 0;
    int r = cgroups_measure(cgroups, slot, &now, err);
    if (r >= 0)
        r = count_cpus(cgroups, slot, &count, err);
    if (r >= 0)
        r = resize_memory(cgroups, slot, now.memory_max, MIB(size->memory_mib), err);
    if (r < 0 || count == size->cpus)
        return r;
    cleanup_free char *cpus = choose_cpus(&cgroups->cpus, size->cpus);
    r = set_text(cgroups, CGROUP_CPUSET, slot, "cpuset.cpus", cpus, err);
    return r < 0 ? r : cgroups_set_quota(cgroups, slot, size->cpus, err);
}

int cgroups_measure(const struct cgroups *cgroups, const char *slot, struct usage *ret, struct error *err)
{
    bool v2 = cgroups->v2;
    struct usage usage = {.cpu_period_usec = CPU_PERIOD_USEC};
    const struct {
        enum controller controller;
        const char *knob, *key;
        int64_t *value;
    } figures[] = {
        {CGROUP_CPUACCT, v2 ? "cpu.stat" : "cpuacct.usage", v2 ? "usage_usec " : "", &usage.cpu_used_usec},
        {CGROUP_MEMORY, v2 ? "memory.max" : "memory.limit_in_bytes", "", &usage.memory_max},
        {CGROUP_MEMORY, v2 ? "memory.current" : "memory.usage_in_bytes", "", &usage.memory_used},
        {CGROUP_PIDS, "pids.max", "", &usage.processes_max},
        {CGROUP_PIDS, "pids.current", "", &usage.processes},
    };
    int64_t count, quota = -1; /* For none, v1 says -1 and v2 a word. */
    int r = count_cpus(cgroups, slot, &count, err);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(figures); i++)
        r = get_number(cgroups, figures[i].controller, slot, figures[i].knob, figures[i].key, figures[i].value, err);
    if (r < 0)
        return r;
    get_number(cgroups, CGROUP_CPU, slot, v2 ? "cpu.max" : "cpu.cfs_quota_us", "", &quota, NULL);
    usage.cpu_quota_usec = quota > 0 ? quota : count * CPU_PERIOD_USEC;
    usage.cpu_used_usec /= v2 ? 1 : 1000;
    *ret = usage;
    return 0;
}

int cgroups_remove(const struct cgroups *cgroups, const char *slot, struct error *err)
{
    for (enum controller c = 0; c < CGROUP_COUNT; c++) {
        cleanup_free char *path = leads_hierarchy(cgroups, c) ? cgroups_path(cgroups, c, slot) : NULL;
        if (path && rmdir(path) < 0 && errno != ENOENT)
            return error_set(err, errno, "remove the cgroup %s", path);
    }
    return 0;
}

int cgroups_list(const struct cgroups *cgroups, char ***ret_slots, struct error *err)
{
    cleanup_strv char **slots = NULL;
    for (enum controller c = 0; c < CGROUP_COUNT; c++) {
        cleanup_free char *path = cgroups_path(cgroups, c, "");
        cleanup_dir DIR *parent = opendir(path);
        if (!parent && errno != ENOENT)
            return error_set(err, errno, "open %s", path);
        for (struct dirent *entry; parent && (entry = readdir(parent));)
            if (entry->d_type == DT_DIR && entry->d_name[0] != '.' && !strv_contains(slots, entry->d_name))
                strv_push(&slots, xstrdup(entry->d_name));
    }
    *ret_slots = TAKE(slots);
    return 0;
}

int64_t cgroups_dirty(const struct cgroups *cgroups, const char *slot)
{
    cleanup_free char *path = knob_path(cgroups, CGROUP_MEMORY, slot, "memory.stat");
    int64_t dirty = 0, in_flight = 0;
    file_read_number(AT_FDCWD, path, cgroups->v2 ? "file_dirty " : "total_dirty ", &dirty);
    file_read_number(AT_FDCWD, path, cgroups->v2 ? "file_writeback " : "total_writeback ", &in_flight);
    return dirty + in_flight;
}

int cgroups_freeze(const struct cgroups *cgroups, const char *slot, bool on, int64_t deadline, struct error *err)
{
    bool v2 = cgroups->v2;
    cleanup_free char *path = knob_path(cgroups, CGROUP_FREEZER, slot, v2 ? "cgroup.events" : "freezer.state");
    for (int attempt = 0;; attempt++) {
        /* Asking again catches a process that was in the middle of a fork or a system call. */
        cleanup_free char *state = NULL;
        int r = v2 ? set_number(cgroups, CGROUP_FREEZER, slot, "cgroup.freeze", on, err)
                   : set_text(cgroups, CGROUP_FREEZER, slot, "freezer.state", on ? "FROZEN" : "THAWED", err);
        if (r >= 0 && on)
            r = file_read(AT_FDCWD, path, &state, err);
        if (r < 0 || !on || strstr(state, v2 ? "frozen 1" : "FROZEN"))
            return r;
        if (clock_left(deadline) == 0)
            return error_say(err, ETIMEDOUT, "a process is stuck in the kernel and cannot be frozen");
        usleep(attempt < 10 ? 100 : 2000);
    }
}

int cgroups_join(const struct cgroups *cgroups, const char *slot, struct error *err)
{
    int r = 0;
    /* "tasks", because moving a whole process takes a lock that waits for an RCU grace period. */
    for (enum controller c = 0; c < CGROUP_COUNT && r >= 0; c++)
        if (leads_hierarchy(cgroups, c))
            r = set_text(cgroups, c, slot, cgroups->v2 ? "cgroup.procs" : "tasks", "0", err);
    return r;
}

int cgroups_open_entry(const struct cgroups *cgroups, const char *slot, int *ret_group,
                       int ret_tasks[static CGROUP_COUNT], struct error *err)
{
    int r = 0;
    for (enum controller c = 0; c < CGROUP_COUNT; c++) {
        ret_tasks[c] = -1;
        if (r < 0 || !leads_hierarchy(cgroups, c))
            continue;
        cleanup_free char *path = knob_path(cgroups, c, slot, cgroups->v2 ? "." : "tasks");
        int *fd = cgroups->v2 ? ret_group : &ret_tasks[c];
        if ((*fd = open(path, (cgroups->v2 ? O_PATH : O_WRONLY) | O_CLOEXEC)) < 0)
            r = error_set(err, errno, "open %s", path);
    }
    return r;
}

static bool proc_file_has(const char *pid, const char *name, const char *line_start, const char *line_end)
{
    cleanup_free char *path = xasprintf("/proc/%s/%s", pid, name), *content = NULL;
    if (file_read(AT_FDCWD, path, &content, NULL) < 0)
        return false;
    for (char *rest = content, *line; (line = strsep(&rest, "\n"));)
        if (startswith(line, line_start) && strlen(line) >= strlen(line_end) &&
            streq(line + strlen(line) - strlen(line_end), line_end))
            return true;
    return false;
}

/* Returns a pidfd of a process that is proven to be in the slot's cgroup, or -ESRCH. */
static int open_member(const struct cgroups *cgroups, const char *slot, const char *pid, bool only_init,
                       struct error *err)
{
    int64_t number;
    if (parse_int(pid, 2, INT32_MAX, &number) < 0)
        return -ESRCH;
    cleanup_close int pidfd = pidfd_open((pid_t)number, 0);
    if (pidfd < 0 && errno != ESRCH && errno != EINVAL && errno != ENOENT)
        return error_set(err, errno, "open process %s", pid);

    /* The pidfd came first and still answers afterwards, so what we read was about the same process. */
    cleanup_free char *group = xasprintf("/%s/%s", cgroups->server, slot);
    if (pidfd < 0 || (only_init && !proc_file_has(pid, "status", "NSpid:", "\t1")) ||
        !proc_file_has(pid, "cgroup", "", group) || pidfd_send_signal(pidfd, 0, NULL, 0) < 0)
        return -ESRCH;
    return take_fd(&pidfd);
}

static int list_members(const struct cgroups *cgroups, const char *slot, char **ret, struct error *err)
{
    cleanup_free char *path = knob_path(cgroups, CGROUP_MEMORY, slot, "cgroup.procs");
    int r = file_read(AT_FDCWD, path, ret, err);
    return r == -ENOENT ? 0 : r;
}

int cgroups_find_init(const struct cgroups *cgroups, const char *slot, struct error *err)
{
    cleanup_free char *pids = NULL;
    int r = list_members(cgroups, slot, &pids, err);
    if (r < 0)
        return r;
    for (char *rest = pids, *pid; (pid = strsep(&rest, "\n"));)
        if ((r = open_member(cgroups, slot, pid, true, err)) != -ESRCH)
            return r;
    return error_say(err, ESRCH, "no guest runs in slot %s", slot);
}

static void cgroups_kill(const struct cgroups *cgroups, const char *slot)
{
    cleanup_free char *pids = NULL;
    list_members(cgroups, slot, &pids, NULL);
    for (char *rest = pids, *pid; (pid = strsep(&rest, "\n"));) {
        cleanup_close int member = open_member(cgroups, slot, pid, false, NULL);
        if (member >= 0)
            pidfd_send_signal(member, SIGKILL, NULL, 0);
    }
}

/* Killing pid 1 would end a guest. But a slot may also hold a launcher or a restoring CRIU, which can hang when its
 * processes die under it. */
int cgroups_end(const struct cgroups *cgroups, const char *slot, int64_t deadline, struct error *err)
{
    for (int64_t attempt = 1;; attempt++) {
        int r = cgroups_remove(cgroups, slot, err);
        if (r != -EBUSY || clock_left(deadline) == 0)
            return r;
        cgroups_kill(cgroups, slot);
        cgroups_freeze(cgroups, slot, false, deadline, NULL); /* On v1, a frozen process outlives SIGKILL. */
        clock_sleep(MIN(1 + attempt / 4, 50));
    }
}

int cgroups_purge(const char *server, struct error *err)
{
    struct cgroups groups;
    cleanup_strv char **slots = NULL;
    int r = cgroups_find(&groups, server, err);
    if (r >= 0)
        r = cgroups_list(&groups, &slots, err);
    for (size_t i = 0; r >= 0 && slots && slots[i]; i++)
        cgroups_kill(&groups, slots[i]);
    if (r >= 0)
        cgroups_freeze(&groups, "", false, 0, NULL); /* The brake may be on. */
    for (size_t i = 0; r >= 0 && slots && slots[i]; i++)
        r = cgroups_end(&groups, slots[i], clock_monotonic() + PURGE_TIMEOUT, err);
    if (r >= 0)
        r = cgroups_remove(&groups, "", err);
    cgroups_done(&groups);
    return r;
}

int cgroups_find_brake(const char *server, struct brake *ret, struct error *err)
{
    struct cgroups groups;
    int r = cgroups_find(&groups, server, err);
    if (r >= 0) {
        cleanup_free char *path = knob_path(&groups, CGROUP_FREEZER, "", groups.v2 ? "cgroup.freeze" : "freezer.state");
        *ret = (struct brake){.on = groups.v2 ? "1" : "FROZEN", .off = groups.v2 ? "0" : "THAWED"};
        TEXT_COPY(ret->path, path);
    }
    cgroups_done(&groups);
    return r;
}

void cgroups_doom(const char *server, const char *slot)
{
    struct cgroups groups;
    if (cgroups_find(&groups, server, NULL) >= 0)
        cgroups_kill(&groups, slot);
    cgroups_done(&groups);
}
