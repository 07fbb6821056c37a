/* What the container runtime needs of the host. */
#pragma once

#include "engine/runtime.h"

extern const struct host_check container_checks[];
