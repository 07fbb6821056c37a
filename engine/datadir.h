/* The data directory: its layout, and the lock that keeps it to one server. */
#pragma once

#include "engine/id.h"

#define DATA_DATABASE "alcove.db"
#define DATA_IMPORTED "alcove.db.imported" /* What that was when it moved into a cluster. */
#define DATA_API_KEY "api-key"
#define DATA_ADDRESS "address"
#define DATA_LISTENER "listener"
#define DATA_POOL "pool"
#define DATA_POOL_IMAGE "pool.img"
#define DATA_ENVD "envd"
#define DATA_RUNTIME "runtime"
#define DATA_TEMPLATES "templates"
#define DATA_UPLOADS "uploads"
#define DATA_STORAGE "storage"
#define DATA_NETWORK "network"
#define DATA_SECRETS "secrets"
#define DATA_TLS "tls"
#define DATA_IMAGES "images"
#define DATA_STAGING "staging"
#define DATA_CLUSTER "cluster"
#define CLUSTER_ID_FILE DATA_CLUSTER "/id"
#define DATA_CLUSTER_LEASE DATA_CLUSTER "/lease"
#define DATA_CLUSTER_SCRATCH DATA_CLUSTER "/scratch"
#define DATA_RESTORING "restoring" /* It is there until a restore has finished. */

#define LAYOUT_VERSION 1

struct datadir {
    char *path; /* Absolute. */
    int lock;
    char node[ID_SIZE];
    char server[48]; /* Unique on this host, also among copies of one directory. */
};

/* Without `create`, a directory that alcove never used is -ENOENT. One that is in use is -EBUSY. */
int datadir_open(struct datadir *datadir, const char *path, bool create, struct error *err);
void datadir_close(struct datadir *datadir);

/* The id of the node that has that directory, which may be in use; NULL if it is in no cluster. */
char *datadir_find_node(const char *path);

char *datadir_path(const struct datadir *datadir, const char *name);
/* Removes what is ours, and the directory if that leaves it empty. The pool must not be mounted. */
int datadir_remove(struct datadir *datadir, struct error *err);
