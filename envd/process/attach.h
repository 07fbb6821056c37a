#pragma once

#include "envd/process/process.h"
#include "envd/rpc.h"

/* Makes a server stream follow a process: "start", its output, and "end". */
void attach(struct rpc *rpc, struct process *process);
