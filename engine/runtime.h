/* What the engine asks of a runtime: a disk, a guest, a channel to its envd, and a snapshot. The engine never sees a
 * guest's files or pids. A guest is anonymous: all that it holds on the host is named by its slot, and can be found
 * again by that name alone after the server has died. Calls block and may come from any thread, unless they say
 * otherwise. */
#pragma once

#include "common/error.h"

/* Among the files that save_memory() writes, this one may be sparse and as large as the guest's RAM. Sealing makes it
 * mode 0444. It is never checksummed: as with a disk, its size and mtime stand for it, and so must not change. */
#define SNAPSHOT_MEMORY "memory.img"

struct resources {
    int64_t cpus, memory_mib, disk_mib, processes;
};

/* What the host gives a slot, and what that has taken. A VM's figures are those of the process that runs it. */
struct usage {
    int64_t cpu_quota_usec, cpu_period_usec, cpu_used_usec; /* The quota is never more than its CPUs can give. */
    int64_t memory_max, memory_used;                        /* In bytes. */
    int64_t processes_max, processes;
};

/* One thing that the host must offer. */
struct host_check {
    const char *name;
    int (*run)(struct error *err);
    const char *remedy;
};

struct runtime_options {
    const char *server;    /* Names this server's things among those of others on the host. */
    const char *state_dir; /* The runtime's own. */
    const char *image_dir; /* The runtime's own too, in the pool. */
    const char *envd;      /* That of guests which boot. The file is named by its digest. */
    int64_t memory_max;    /* For all guests together, in bytes. */
};

/* Puts the guest's link, "eth0", into a network namespace, given by its file or by a pidfd. */
struct network_hook {
    int (*connect)(void *data, int namespace, struct error *err);
    void *data;
};

struct guest;

/* Does the part of a claim that is the same for all guests. A runtime runs it on a guest whose disk it then gives to
 * others. */
struct furnish_hook {
    const char *digest; /* Changes whenever what it leaves in a guest does. */
    int (*furnish)(const void *data, struct guest *guest, int64_t deadline, struct error *err);
    const void *data;
};

#define DISK_FURNISHED 1

#define GUEST_VOLUMES_MAX 16
#define VOLUME_DEVICE_SIZE 24
#define VOLUME_PATH_SIZE 1024
#define VOLUME_KEY_SIZE 65

/* A filesystem that the host has mounted, and that the guest shares with others. */
struct guest_volume {
    const char *id;                  /* Also the name of the file behind the device. */
    const char *path;                /* In the guest. */
    int root;                        /* Its top directory, with the guests' own ids. Borrowed. */
    char device[VOLUME_DEVICE_SIZE]; /* "/dev/loopN". No guest may see it. */
    bool in_memory;                  /* The memory to restore has it mounted already. */
    /* With `own_kernel` the runtime only serves it, and envd mounts it. envd is given the key, but never the secret.
     * Both stay the same for as long as the volume exists. */
    char key[VOLUME_KEY_SIZE], secret[VOLUME_KEY_SIZE];
};

struct guest_spec {
    const char *slot;
    const char *template_image; /* Read-only ext4. */
    const char *disk;           /* The path of the guest's own ext4 image, in the pool. */
    const char *envd;           /* The program that the guest runs first. */
    const char *memory;         /* NULL to boot; else where save_memory() wrote, when this disk was as it is now. */
    struct resources resources;
    struct furnish_hook common;                     /* For prepare() and make_disk(). */
    struct guest_volume volumes[GUEST_VOLUMES_MAX]; /* For start() and adopt(). */
    size_t volume_count;
    struct network_hook network; /* For start(), which calls it before any restored process runs, and for adopt(). */
    int64_t deadline;            /* Monotonic, as all deadlines here. */
};

/* A file of the kernel's, and what to write there to hold all of a server's guests still, or to let them go on. */
struct brake {
    char path[512];
    const char *on, *off;
};

struct runtime {
    const char *name;
    const struct host_check *checks; /* Up to one without a name. */
    /* Then only envd can flush or restrain its disk, or set its clock; its disk survives a power cut; and its memory
     * fits just one size. Such a runtime has no flush(). */
    bool own_kernel;
    size_t greeting_size; /* How many bytes each socket from dial() receives ahead of envd's. */

    /* May be NULL. Before open(): gets ready to save and restore memory, or says why it cannot. `tool` is the
     * operator's setting. With `obtain`, it may download what it needs into the cache. */
    int (*enable_memory)(const char *tool, const char *cache_dir, bool obtain, struct error *err);

    /* Once per process, before it has threads. Closing leaves running guests alone. */
    int (*open)(const struct runtime_options *options, struct error *err);
    void (*close)(void);

    /* May be NULL. Does ahead of time what would make the first guest of that template and size slow. */
    int (*prepare)(const struct guest_spec *spec, struct error *err);
    /* May be NULL. Lets go of what it keeps of a template that has been removed. */
    void (*forget_template)(const char *digest);
    /* Creates the file `spec->disk`. Returns DISK_FURNISHED if that has what the hook leaves. */
    int (*make_disk)(const struct guest_spec *spec, struct error *err);
    /* May be NULL. Does the part of start() that depends on the disk alone. The guest can only be started or released.
     */
    int (*attach_disk)(const struct guest_spec *spec, struct guest **ret, struct error *err);
    /* Takes *guest, which is NULL or from attach_disk(). On success envd is listening. On failure the caller must still
     * call end(). */
    int (*start)(const struct guest_spec *spec, struct guest **guest, struct error *err);
    /* Takes up a guest that an earlier server started; -ESRCH if it is not running. */
    int (*adopt)(const struct guest_spec *spec, struct guest **ret, struct error *err);

    /* Stops or continues all of the guest. Either can be repeated. */
    int (*freeze)(struct guest *guest, bool on, int64_t deadline, struct error *err);
    /* Gets what the guest has written into its disk's image. A reflink made afterwards is a whole filesystem. */
    int (*flush)(struct guest *guest, struct error *err);
    /* Writes plain files into a directory. The guest must be frozen with its links parked, and stays so. */
    int (*save_memory)(struct guest *guest, const char *directory, int64_t deadline, struct error *err);
    /* Gives a guest, frozen or not, those CPUs and that memory. If it cannot give back enough memory, this fails with
     * -ENOMEM and changes nothing. With `own_kernel` it gets only a quota of CPU time, within the CPUs that it has. */
    int (*resize)(struct guest *guest, const struct resources *size, struct error *err);
    /* -ENOENT if the slot is empty. */
    int (*measure)(const char *slot, struct usage *ret, struct error *err);

    /* Only with `own_kernel`: waits until the init system that envd has given way to has started envd again. */
    int (*await_init)(struct guest *guest, struct error *err);

    /* These three do not block. */
    int (*dial)(struct guest *guest, struct error *err); /* Returns a non-blocking socket to envd. */
    int (*exit_fd)(const struct guest *guest);           /* Borrowed; readable once the guest has died. */
    /* While on, the guest finds its disk full, but can still read and delete. With `own_kernel` that is envd's doing:
     * then this is called again and again while on, to hold still a guest that writes on regardless. */
    int (*restrain_disk)(struct guest *guest, bool on, struct error *err);

    /* Frees the handle. With `discard`, whatever the guest has not yet written to its disk may be lost. */
    void (*release)(struct guest *guest, bool discard);
    /* Kills whatever runs in a slot and removes what it holds, apart from the disk. An empty slot is no error. */
    int (*end)(const char *slot, int64_t deadline, struct error *err);
    /* How many bytes all guests have written that have yet to reach the pool. */
    int64_t (*unwritten)(void);
    /* The slots that hold anything. */
    int (*list)(char ***ret_slots, struct error *err);

    /* Ends every guest of a server that is not running, and removes the server's things. Needs no open(). */
    int (*purge)(const char *server, struct error *err);

    int (*find_brake)(const char *server, struct brake *ret, struct error *err);
    /* Sees to it that nothing in a slot runs on when the brake is released. */
    void (*doom)(const char *server, const char *slot);
    /* May be NULL. The file in the pool of which disks of that template began as reflinks; made if it is missing. It
     * has the template image's bytes. */
    int (*find_origin)(const char *template_image, char **ret_path, struct error *err);
};
