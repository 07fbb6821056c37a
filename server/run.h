#pragma once

#include "server/config.h"

/* Runs a command against a throwaway server, and returns the status to exit with. */
int run_with_server(struct config *config, const char *public_url, char **argv, struct error *err);
