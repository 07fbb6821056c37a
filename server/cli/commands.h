/* Each is defined in the file of its name, or in local.c. commands.c puts them in order. */
#pragma once

#include "server/cli/cli.h"

extern const struct command serve_command, env_command, run_command, doctor_command, reset_command, bench_command;
extern const struct command template_command;
extern const struct command status_command, drain_command, pool_command;
