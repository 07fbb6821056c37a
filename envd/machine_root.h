/* A VM's filesystems. */
#pragma once

#include "common/error.h"

#define MACHINE_DISK "vda"

/* Makes the disk our root, with all that programs expect to find mounted on it. */
int machine_root_enter(struct error *err);
