/* What pulls keep, in the data directory. Thread-safe.
 *
 *     images/blobs/KEY        A layer as it came.
 *     images/made/KEY.ext4    An image. templates/ has a link to it, which a start of the server may remove.
 *     images/made/KEY.json    Its digest and variables.
 *     images/work/            What is being made.
 *     images/spent/           Trees that have been packed. Removing one can take longer than its pull.
 *
 * A key stands for a digest *in one repository*. Else whoever learnt the digests of a private image could have it, by
 * naming them on a registry of their own. A file's mtime is its last use. */
#pragma once

#include <pthread.h>

#include "engine/image/image.h"
#include "engine/image/name.h"

struct shelf {
    char *blobs, *made, *work, *spent, *templates;
    pthread_mutex_t lock;
    json_t *claimed; /* A set of keys. */
};

int shelf_open(struct shelf *shelf, const struct datadir *datadir, struct error *err);
void shelf_close(struct shelf *shelf);

struct claim {
    struct shelf *shelf; /* NULL unless it is held. */
    char key[DIGEST_SIZE];
};

/* Waits until no other thread works on that part of the repository. */
int shelf_claim(struct shelf *shelf, const struct image_name *name, const char *digest, const atomic_bool *cancelled,
                struct claim *claim, struct error *err);
void claim_release(struct claim *claim);
#define cleanup_claim __attribute__((cleanup(claim_release)))

/* Fills in the image's digest and variables, and sees to it that template_image() finds it. */
bool shelf_take(const struct claim *claim, struct image *image);
/* Moves the file. */
int shelf_put(const struct claim *claim, const char *path, const struct image *image, struct error *err);
/* Leaves the directory to the next collection, if it can. */
bool shelf_discard(const struct claim *claim, const char *path);
/* As images_collect(), for what was last used before that time. */
int shelf_collect(struct shelf *shelf, int64_t before, char *const *keep, char ***ret_removed, struct error *err);
