/* In a container /proc describes the host, so the figures come from the guest's own cgroup, of either version.
 * In a VM they come from /proc. */
#include "envd/metrics.h"

#include <sched.h>
#include <sys/statvfs.h>

#include "common/clock.h"
#include "common/file.h"
#include "envd/machine.h"

#define CGROUP "/sys/fs/cgroup/"
/* Over a shorter time the figure is noise, so the previous one stands. */
#define CPU_INTERVAL_MIN 250

struct memory {
    int64_t total, used, cache;
};

static int64_t read_either(const char *v2, const char *v2_key, const char *v1, const char *v1_key)
{
    int64_t value = 0;
    if (file_read_number(AT_FDCWD, v2, v2_key, &value) < 0)
        file_read_number(AT_FDCWD, v1, v1_key, &value);
    return value;
}

/* The root cgroup would count the time that the host kept from us. */
static int64_t machine_cpu_microseconds(void)
{
    static const bool busy[] = {true, true, true, false, false, true, true}; /* All but idle and iowait. */
    cleanup_free char *stat = NULL;
    if (file_read(AT_FDCWD, "/proc/stat", &stat, NULL) < 0 || !startswith(stat, "cpu "))
        return 0;
    char *next = stat + strlen("cpu ");
    int64_t ticks = 0;
    for (size_t i = 0; i < ARRAY_SIZE(busy); i++)
        ticks += strtoll(next, &next, 10) * busy[i];
    return ticks * 1000000 / sysconf(_SC_CLK_TCK);
}

static int64_t cpu_microseconds(void)
{
    if (machine_is_ours())
        return machine_cpu_microseconds();
    int64_t value = 0;
    if (file_read_number(AT_FDCWD, CGROUP "cpuacct/cpuacct.usage", "", &value) >= 0)
        return value / 1000;
    file_read_number(AT_FDCWD, CGROUP "cpu.stat", "usage_usec ", &value);
    return value;
}

static int64_t last_time, last_used;

void metrics_skip_to(int64_t time)
{
    last_time = time;
}

static double cpu_percent(int cpus)
{
    static double percent;
    int64_t time = clock_monotonic();
    if (time - last_time < CPU_INTERVAL_MIN)
        return percent;

    int64_t used = cpu_microseconds();
    if (last_time > 0) {
        int64_t hundredths = (used - last_used) * 10 / ((time - last_time) * cpus);
        percent = (double)MIN(MAX(hundredths, 0), 10000) / 100;
    }
    last_time = time;
    last_used = used;
    return percent;
}

static struct memory cgroup_memory(void)
{
    int64_t total = read_either(CGROUP "memory.max", "", CGROUP "memory/memory.limit_in_bytes", "");
    int64_t charged = read_either(CGROUP "memory.current", "", CGROUP "memory/memory.usage_in_bytes", "");
    int64_t files = read_either(CGROUP "memory.stat", "file ", CGROUP "memory/memory.stat", "cache ");
    int64_t shared = read_either(CGROUP "memory.stat", "shmem ", CGROUP "memory/memory.stat", "shmem ");
    int64_t cache = MAX(files - shared, 0);
    return (struct memory){total, MAX(charged - cache, 0), cache};
}

static int64_t meminfo(const char *key)
{
    int64_t kibibytes = 0;
    file_read_number(AT_FDCWD, "/proc/meminfo", key, &kibibytes);
    return KIB(kibibytes);
}

static struct memory machine_memory(void)
{
    int64_t total = meminfo("MemTotal:"), cache = MAX(meminfo("Cached:") - meminfo("Shmem:"), 0);
    return (struct memory){total, MAX(total - meminfo("MemAvailable:"), 0), cache};
}

json_t *metrics_sample(void)
{
    cpu_set_t allowed;
    int cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;

    struct memory memory = machine_is_ours() ? machine_memory() : cgroup_memory();

    struct statvfs disk = {0};
    statvfs("/", &disk);
    json_int_t block = (json_int_t)disk.f_frsize;
    return json_pack("{s:I, s:i, s:f, s:I, s:I, s:I, s:I, s:I}", "ts", (json_int_t)(clock_wall() / 1000), "cpu_count",
                     cpus, "cpu_used_pct", cpu_percent(cpus), "mem_total", (json_int_t)memory.total, "mem_used",
                     (json_int_t)memory.used, "mem_cache", (json_int_t)memory.cache, "disk_used",
                     (json_int_t)(disk.f_blocks - disk.f_bfree) * block, "disk_total",
                     (json_int_t)disk.f_blocks * block);
}
