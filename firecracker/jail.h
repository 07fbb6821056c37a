/* A VM's jail, and the process in it. Firecracker owns the jail's root and may be taken over by its guest, so nothing
 * in there is opened by a path that could be a link. Blocks.
 *
 *     jails/firecracker/<slot>/console   a FIFO, which keeps the first of what the VM prints and drops the rest
 *                             /root/     all that Firecracker can see */
#pragma once

#include "firecracker/host.h"

#define JAIL_API "api.sock"
#define JAIL_VSOCK "vsock.sock"
#define JAIL_DISK "disk.img"

struct jail {
    const struct vm_host *host;
    char *slot, *path;
    int root, pidfd, console;
    uid_t id;
};

#define JAIL_NONE ((struct jail){.root = -1, .pidfd = -1, .console = -1})

/* Makes it if it is missing. */
int jail_open(struct jail *jail, const struct vm_host *host, const char *slot, struct error *err);
/* Leaves the process alone. */
void jail_close(struct jail *jail);
#define cleanup_jail __attribute__((cleanup(jail_close)))

/* Before the start: gives it a hard link to a file, which stays ours unless it is to be `writable`. */
int jail_link(const struct jail *jail, const char *source, const char *name, bool writable, struct error *err);
bool jail_has(const struct jail *jail, const char *name);
/* Opens a regular file that Firecracker may have made. */
int jail_read(const struct jail *jail, const char *name, struct error *err);
/* Returns a non-blocking connection to a socket that Firecracker has made. Does not block. */
int jail_connect(const struct jail *jail, const char *name, struct error *err);

/* Runs `program` under the jailer, as pid 1 of a pid namespace, in that network namespace and the slot's cgroup. */
int jail_start(struct jail *jail, const char *program, int network, const struct resources *resources,
               struct error *err);
/* Runs `become` in a child with those flags of clone3(), in the slot's cgroup. The server has threads, and the child is
 * not made by fork(), so it must take no lock and allocate nothing. If it returns, errno is explained on `output`. */
int jail_spawn(const struct jail *jail, uint64_t flags, int output, void (*become)(const void *data), const void *data,
               int *ret_pidfd, struct error *err);
/* Finds the process that an earlier server started; -ESRCH if there is none. */
int jail_adopt(struct jail *jail, struct error *err);
/* Waits that long for the process to die, and returns whether it has. */
bool jail_died(const struct jail *jail, int timeout);
/* These two do not block. */
int jail_signal(const struct jail *jail, int number, struct error *err);
int64_t jail_written(const struct jail *jail); /* Bytes, to any file. */
/* Stops or continues every thread. */
int jail_hold(const struct jail *jail, bool on, int64_t deadline, struct error *err);
/* Kills the process, and waits for it. */
void jail_kill(const struct jail *jail);
/* Logs the console, and adds its last line to the error. */
void jail_explain(const struct jail *jail, struct error *err);

/* Kills whatever runs in a slot, and removes its cgroup and its jail. */
int jail_remove(const struct vm_host *host, const char *slot, int64_t deadline, struct error *err);
/* Adds the slots that have a jail. */
void jail_list(const struct vm_host *host, char ***slots);
