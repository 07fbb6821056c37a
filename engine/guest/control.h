/* Control requests to envd (envd/protocol.h). They block until a monotonic deadline, and trust nothing they read. */
#pragma once

#include "common/json.h"
#include "engine/runtime.h"
#include "envd/protocol.h"

struct guest_ref {
    const struct runtime *runtime;
    struct guest *guest;
};

/* Returns a socket on which the hello has been sent. Does not block. */
int guest_dial(struct guest_ref ref, enum envd_kind kind, uint32_t epoch, uint32_t name, struct error *err);

int control_ping(struct guest_ref ref, int64_t deadline, struct error *err);
/* Has a VM run the systemd of its image, if there is one, and waits until envd is back. */
int control_init(struct guest_ref ref, int64_t deadline, struct error *err);
int control_claim(struct guest_ref ref, json_t *claim, int64_t deadline, struct error *err);
/* With `drop` the links end. Without, call channel_expect_park() first. */
int control_park(struct guest_ref ref, bool drop, int64_t deadline, struct error *err);
/* Picks an epoch for channel_open(). With `fresh`, envd drops the links that it has. */
int control_open(struct guest_ref ref, bool fresh, uint32_t *ret_epoch, int64_t deadline, struct error *err);
/* Has a guest with a kernel of its own write out what that has cached. */
int control_sync(struct guest_ref ref, int64_t deadline, struct error *err);
/* Has it mount a volume that the runtime serves to it. */
int control_mount(struct guest_ref ref, const char *key, const char *path, int64_t deadline, struct error *err);
/* Has it make its disk read as full, or no longer. On the loop; does not block. */
int control_restrain(struct guest_ref ref, bool on, struct error *err);
