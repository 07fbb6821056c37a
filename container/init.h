/* A guest's pid 1 from its birth until it becomes envd. It is already inside the namespaces, with no power over the
 * host, and gives up more at each step. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "container/launch.h"

/* Abstract, so it exists only in the guest's network namespace. */
#define ENVD_ADDRESS_NAME "\0alcove-envd"
#define ENVD_ADDRESS_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(ENVD_ADDRESS_NAME) - 1)
extern const struct sockaddr_un envd_address;

/* Waits for a byte on `parent`, which says that its ids are mapped. If a step fails, it sends a struct error. */
_Noreturn void init_main(const struct launch_plan *plan, int parent);

/* In the caller's network namespace. */
int init_raise_loopback(const struct launch_plan *plan, struct error *err);
