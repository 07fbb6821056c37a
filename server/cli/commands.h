/* Each is defined in the file of its name, or in local.c. commands.c puts them in order. */
#pragma once

#include "server/cli/cli.h"

extern const struct command serve_command, env_command, run_command, doctor_command, reset_command, bench_command;
extern const struct command sandbox_command, shell_command, copy_command, snapshot_command, template_command;
extern const struct command tenant_command, key_command, secret_command, audit_command;
extern const struct command completion_command, complete_command, manual_command;
extern const struct command status_command, config_command, drain_command, pool_command;
extern const struct command backup_command, restore_command, node_command, cluster_command;
