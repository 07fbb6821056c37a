/* The runtime in which each guest is a Firecracker microVM. */
#pragma once

#include "engine/runtime.h"

struct firecracker_options {
    const char *directory, *kernel, *initrd; /* The operator's own, or NULL. */
    int64_t boot_timeout_seconds;
    int64_t disk_mib_per_second, disk_operations_per_second, network_mib_per_second; /* 0: no limit. */
};

struct firecracker_probe {
    const struct firecracker_options *options; /* Kept, as is the directory. */
    const char *cache_dir;
    const void *envd;
    size_t envd_size;
    bool obtain; /* It may download Firecracker and make the kernel. */
    bool anew;   /* Whatever an earlier probe found. */
};

/* Whether a VM really boots here, and if not, why. Blocks. The runtime can be opened only after this has succeeded. */
int firecracker_probe(const struct firecracker_probe *probe, struct error *err);

extern const struct runtime firecracker_runtime;
