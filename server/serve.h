#pragma once

#include "server/config.h"

struct serve_options {
    bool print_environment;
    /* A socket, or -1. It gets a byte once the server is ready. When its other end closes, the server stops. */
    int lifeline;
};

/* Runs the server until SIGTERM or SIGINT. The runtime must be chosen and the host verified. */
int serve(const struct config *config, const struct serve_options *options, struct error *err);
/* With no server running: removes all that one made. */
int serve_reset(const struct config *config, struct error *err);
