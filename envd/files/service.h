/* E2B's filesystem.Filesystem service. As upstream, it acts as root: the user only says where home is and who owns
 * what is new. */
#pragma once

#include "envd/rpc.h"

extern const struct rpc_method filesystem_methods[]; /* Up to one without a name. */
