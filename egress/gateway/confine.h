/* Gives up all that the gateway does not need, before it reads a byte from a guest. */
#pragma once

#include "common/error.h"

/* It is left with an id that owns nothing, no capabilities, and no way to run a program or to write to a file. */
int confine(struct error *err);
