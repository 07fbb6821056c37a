/* A client of one repository at one registry or mirror, which logs in when it is asked to. Threads may share it. */
#pragma once

#include <pthread.h>

#include "engine/image/download.h"

struct repository {
    const struct downloader *downloader;
    const struct known_host *host; /* Or NULL. */
    char *origin, *name;
    char *login; /* An Authorization header's value, or NULL. */

    pthread_mutex_t lock;
    char *authorization; /* What the registry last asked for. */
};

/* `mirror` is a URL, or NULL for the image's own registry. Without a `login`, the operator's is used. */
void repository_init(struct repository *repository, const struct downloader *downloader, const struct image_name *name,
                     const char *mirror, const char *login);
void repository_done(struct repository *repository);
#define cleanup_repository __attribute__((cleanup(repository_done)))

/* Gets "manifests/..." or "blobs/...", filling in the download's URL, registry and authorization. Only a status of 200
 * is a success; -ENOENT and -EACCES are the registry's own answers. */
int repository_get(struct repository *repository, const char *path, struct download *download, struct error *err);

/* The allocated value of a parameter of a WWW-Authenticate header, or NULL. */
char *challenge_parameter(const char *challenge, const char *name);
