/* What envd does when the kernel is the guest's own. In a container, each request here succeeds and does nothing. */
#pragma once

#include "common/json.h"

/* For a VM's pid 1: makes a system of the bare kernel, and returns a socket that listens for the host. */
int machine_boot(struct error *err);
/* The same for a service of systemd's, in a system that an earlier envd has made. */
int machine_rejoin(struct error *err);
/* Ends the VM, once the console has shown all that was written to it. */
_Noreturn void machine_end(void);

bool machine_is_ours(void);
/* A probe has no disk and no network, and is there only to be pinged. */
bool machine_is_probe(void);

/* Takes a request's "time" and "entropy", where it has them. */
int machine_refresh(const json_t *request, struct error *err);
/* Makes every write that needs room on the disk fail with ENOSPC, or ends that. */
int machine_restrain(bool on, struct error *err);
/* Blocks until what has been written is on the disk. Any thread. */
int machine_sync(struct error *err);
