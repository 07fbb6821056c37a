/* One microVM: booting it, restoring it, saving it. Blocks. */
#pragma once

#include "firecracker/jail.h"

/* Firecracker's "OK <port>\n" on each connection to the guest. It numbers them from 2^30, which is ten digits. */
#define VSOCK_GREETING_SIZE 14

struct guest {
    struct jail jail;
    /* Whether Firecracker itself has the VM paused, as it has from a snapshot until the next thaw. */
    enum {
        VM_RUNS,
        VM_SAVED,
        VM_UNKNOWN
    } pause;
    int64_t memory_mib;
    bool restrained, held;
    int64_t written_before; /* When it was restrained. */
};

/* Before vm_start(): has it continue from that snapshot, and not boot. */
int vm_stage_memory(const struct jail *jail, const char *directory, struct error *err);
/* Returns once envd listens. Without a disk in the spec it is only a probe, and without a hook it has no link.
 * -ENOEXEC means that the staged memory does not load. */
int vm_start(struct guest *vm, const struct guest_spec *spec, struct error *err);
/* Returns a non-blocking socket, on which the greeting is still to come. Does not block. */
int vm_await_init(struct guest *vm, struct error *err);
int vm_dial(const struct guest *vm, struct error *err);

/* As runtime.h describes restrain_disk(). Does not block. */
int vm_restrain(struct guest *vm, bool on, struct error *err);
int vm_freeze(struct guest *vm, bool on, int64_t deadline, struct error *err);
/* Of a frozen one, which stays so. */
int vm_save(struct guest *vm, const char *directory, int64_t deadline, struct error *err);
