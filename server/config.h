/* The server's settings: defaults, then the YAML file, then flags. */
#pragma once

#include "common/log.h"
#include "engine/engine.h"
#include "firecracker/firecracker.h"
#include "native-api/native.h"

#define DEFAULT_CONFIG "/etc/alcove/config.yaml"
#define DEFAULT_DATA_DIR "/var/lib/alcove"
#define DEFAULT_LISTEN "127.0.0.1:4780"

#define NODE_PORT "4781"
#define ADVERTISE_VARIABLE "ALCOVE_ADVERTISE"
#define NODE_NAME_VARIABLE "ALCOVE_NODE_NAME"

enum runtime_choice {
    RUNTIME_AUTO,
    RUNTIME_CONTAINER,
    RUNTIME_FIRECRACKER
};

enum stop_choice {
    STOP_KEEP,
    STOP_SUSPEND
};

/* What the command line has said. It is kept, so that the settings can be read again. */
struct config_source {
    const char *version;
    const char *path;                           /* May be NULL. */
    bool uses_default;                          /* Without a path, DEFAULT_CONFIG is read if it is there. */
    const char *data_dir, *listen, *public_url; /* Each may be NULL. */
    bool behind_proxy;
};

struct config {
    struct config_source source;
    const char *file;                            /* The one that was read, or NULL. */
    const char *listen, *public_url, *host_mask; /* These five may be NULL. */
    const char *tls_certificate, *tls_key;
    int behind_proxy;
    int runtime;    /* enum runtime_choice */
    int on_stop;    /* enum stop_choice */
    int log_level;  /* enum log_level */
    int log_format; /* enum log_format */
    int log_requests;
    struct engine_options engine;
    struct firecracker_options firecracker;
    struct native_options native;
    json_t *sections;       /* Those that their parts read for themselves. */
    json_t *section_values; /* The same, by the whole name of each key. */
    char **strings;         /* Those that came from the file. */
};

void config_init(struct config *config);
void config_done(struct config *config);

/* All of the steps below, in their order. It needs config_done() even if it fails. */
int config_read(struct config *config, const struct config_source *source, struct error *err);
/* An error begins "file:line: key: ". Relative paths in the file start at its directory. */
int config_load(struct config *config, const char *path, struct error *err);
/* After any file: adds what the environment gives. */
int config_read_environment(struct config *config, struct error *err);
