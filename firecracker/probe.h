/* Finds Firecracker and the kernel, and whether the two really boot here: /dev/kvm can open, and make a VM, on a host
 * that runs none. */
#pragma once

#include "firecracker/host.h"

/* Fills in the host's options, release and kernel. */
int probe_host(struct vm_host *host, const struct firecracker_probe *probe, struct error *err);
