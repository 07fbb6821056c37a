/* A VM's network namespace. It holds a tap device and the guest's link, and every IPv4 packet that arrives on one
 * leaves by the other. So the hub sees the VM just as it sees a container. Blocks. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

#define TAP_DEVICE "tap0"

/* Returns a new namespace, with a tap that this id may open. */
int tap_make(uid_t owner, struct error *err);
/* Joins the tap to the link, once that is there. It can be repeated. */
int tap_join(int namespace, const char *device, struct error *err);
