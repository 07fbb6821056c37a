/* Which addresses the server may contact on a tenant's word. Thread-safe. */
#pragma once

#include <sys/socket.h>

#include "common/base.h"

/* Whether it is neither in a closed range nor the host's own. */
bool address_is_public(const struct sockaddr *address);
