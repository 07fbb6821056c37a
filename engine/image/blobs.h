/* Fetches an image's layers onto the shelf, several at once and lowest first, while their user takes them in order. */
#pragma once

#include "engine/image/oci.h"
#include "engine/image/shelf.h"

struct blobs;

/* All that it is given must outlive it. */
int blobs_start(struct shelf *shelf, struct repository *repository, const struct image_name *name,
                const struct oci_image *image, struct blobs **ret, struct error *err);
/* Returns a descriptor of the verified layer, which is the caller's to close. Fails once any layer has. */
int blobs_wait(struct blobs *blobs, size_t index, const atomic_bool *cancelled, struct error *err);
/* Abandons what is still on its way. */
void blobs_stop(struct blobs *blobs);
DEFINE_CLEANUP(struct blobs *, blobs_stop)
