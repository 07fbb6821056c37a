#pragma once

#include "envd/process/process.h"

/* Completes the request from the options' config, with the arguments, the variables and the directory, and starts the
 * process. For a strict request, a missing directory is -ENOENT. */
int launch(struct spawn_request request, const struct process_options *options, struct process **ret,
           struct error *err);
/* The "start" of a claim. A failure is only logged, since a sandbox that does not start cannot be mended. */
void launch_start_command(const json_t *start);
