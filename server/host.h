/* What this host can run. */
#pragma once

#include "server/config.h"

#define CONTAINER_CAVEAT "sandboxes are containers, which share this host's kernel"

/* Sets config->engine.runtime, and warns if it falls back on containers. It may download and boot Firecracker. */
int host_choose_runtime(struct config *config, struct error *err);
/* Logs each prerequisite that is missing, with its remedy. */
int host_verify(const struct config *config, struct error *err);
/* Prints every check for people. Returns whether the server can run, and be reached. */
bool host_report(struct config *config);
