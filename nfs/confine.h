#pragma once

#include "common/error.h"

/* Leaves the process nothing to reach but the filesystem of its working directory, and the descriptors that it has. */
int confine_to_volume(struct error *err);
