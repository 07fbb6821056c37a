/* What all VMs of one server, or of one probe, have in common. Only read once it is open. */
#pragma once

#include "cgroup/cgroup.h"
#include "common/json.h"
#include "firecracker/firecracker.h"
#include "firecracker/kernel.h"

/* Each VM runs under an id of its own from this range. Nothing else on the host may use it. */
#define VM_ID_BASE 0x70000000U
#define VM_ID_COUNT 0x0f000000U

struct vm_host {
    const struct firecracker_options *options;
    char *release; /* The directory of the two programs. */
    struct kernel kernel;
    char *directory; /* Ours, on one filesystem with the disks. */
    char *stock;     /* Within it. */
    struct cgroups cgroups;
};
