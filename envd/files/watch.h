/* The watch methods of filesystem.Filesystem: the stream, and the polled form that synchronous Python uses. */
#pragma once

#include "envd/rpc.h"

rpc_function watch_arm; /* The blocking first half of the next two. */
rpc_function watch_stream, watch_register;
rpc_function watch_poll, watch_remove;
