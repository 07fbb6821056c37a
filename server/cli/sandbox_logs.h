#pragma once

#include "server/cli/cli.h"

int sandbox_logs(struct cli *cli, struct error *err);
