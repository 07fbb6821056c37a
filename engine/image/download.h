/* One GET on behalf of a pull, with its redirects and retries. Blocks.
 *
 * A host is trusted if the operator has named both it and the registry that the pull is from. Any other is reached only
 * by HTTPS, at a public address, and never through a proxy, which would hide the address. */
#pragma once

#include <stdatomic.h>

#include "engine/image/hosts.h"
#include "engine/web.h"

struct downloader {
    struct known_hosts hosts;
    struct web *trusted, *guarded; /* Apart, so that no check is passed by reusing a connection. */
};

struct download {
    const char *url;
    const struct known_host *registry; /* That the pull is from. NULL if the operator has not named it. */
    const char *authorization;         /* Or NULL. It goes to the origin of `url` and nowhere else. */
    const char *accept;                /* Or NULL. */
    const atomic_bool *cancelled;      /* Or NULL. */
    int64_t size_max;
    int fd; /* Takes the body if the status is 200. With -1, `body` does. */

    struct buf body; /* For another status, its beginning. */
    int64_t size;    /* These two are of a body with status 200. */
    char digest[DIGEST_SIZE];
    char *claimed_digest; /* Docker-Content-Digest, or NULL. */
    char **challenges;    /* WWW-Authenticate, unless another origin sent it. */
};

/* Returns the last HTTP status. A body above `size_max` is -EMSGSIZE. It may be run again. */
int download_run(const struct downloader *downloader, struct download *download, struct error *err);
void download_done(struct download *download);
#define cleanup_download __attribute__((cleanup(download_done)))

int downloader_open(struct downloader *downloader, json_t *registries, struct error *err);
void downloader_close(struct downloader *downloader);

static inline int check_cancelled(const atomic_bool *cancelled, struct error *err)
{
    return cancelled && *cancelled ? error_say(err, ECANCELED, "cancelled") : 0;
}
