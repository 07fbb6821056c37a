/* A VM's interfaces. They are the same in every guest, so a restored one has nothing to change. */
#pragma once

#include "common/error.h"

int machine_network_raise(struct error *err);
