#pragma once

#include "server/config.h"

/* Runs a command against a throwaway server, and returns the status to exit with. */
int run_with_server(struct config *config, char **argv, struct error *err);
