/* The server's settings: defaults, then the YAML file, then flags. */
#pragma once

#include "common/log.h"
#include "engine/engine.h"
#include "firecracker/firecracker.h"
#include "native-api/native.h"

#define DEFAULT_DATA_DIR "/var/lib/alcove"
#define DEFAULT_LISTEN "127.0.0.1:4780"

enum runtime_choice {
    RUNTIME_AUTO,
    RUNTIME_CONTAINER,
    RUNTIME_FIRECRACKER
};

struct config {
    const char *listen, *public_url, *host_mask; /* These five may be NULL. */
    const char *tls_certificate, *tls_key;
    int behind_proxy;
    int runtime;   /* enum runtime_choice */
    int log_level; /* enum log_level */
    struct engine_options engine;
    struct firecracker_options firecracker;
    struct native_options native;
    json_t *sections; /* Those that their parts read for themselves. */
    char **strings;   /* Those that came from the file. */
};

void config_init(struct config *config);
void config_done(struct config *config);

/* An error begins "file:line: key: ". Relative paths in the file start at its directory. */
int config_load(struct config *config, const char *path, struct error *err);
/* After any file: adds the egress profiles that the environment defines. */
int config_read_environment(struct config *config, struct error *err);
