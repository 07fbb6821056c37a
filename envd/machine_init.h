/* Gives a VM's pid 1 to the image's systemd, which then starts envd anew as a service. */
#pragma once

#include "common/error.h"

#define ENVD_SERVICE_ARGUMENT "--service"

/* Returns 1 if machine_init_exec() is to follow, or 0 if the image has no systemd or we are not a VM's pid 1. */
int machine_init_prepare(struct error *err);
_Noreturn void machine_init_exec(void);
