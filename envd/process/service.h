/* E2B's process.Process service. */
#pragma once

#include "envd/rpc.h"

extern const struct rpc_method process_methods[]; /* Up to one without a name. */
