/* Processes as the native API needs them. envd/protocol.h describes the calls. */
#pragma once

#include "envd/process/process.h"
#include "envd/rpc.h"

extern const struct rpc_method native_process_methods[]; /* Up to one without a name. */

/* native_attach.c */
rpc_function native_attach;
json_t *native_describe_exit(const struct process *process);
