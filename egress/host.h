/* The host's own addresses. Thread-safe. */
#pragma once

#include "common/base.h"

/* Asks the kernel each time, since addresses come and go. The first call opens a socket, which stays. */
bool host_has_address(uint32_t address);
