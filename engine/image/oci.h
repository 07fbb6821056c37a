/* The documents that describe an image, in OCI's format or Docker's: index, manifest and configuration. */
#pragma once

#include "engine/image/repository.h"

struct descriptor {
    char digest[DIGEST_SIZE];
    int64_t size;
};

struct oci_image {
    char digest[DIGEST_SIZE]; /* Of what the reference means, which may be an index. */
    struct descriptor manifest, config, *layers;
    size_t layer_count;
};

/* Finds the manifest for this host's architecture. */
int oci_resolve(struct repository *repository, const struct image_name *name, const atomic_bool *cancelled,
                struct oci_image *image, struct error *err);
void oci_image_done(struct oci_image *image);
#define cleanup_oci_image __attribute__((cleanup(oci_image_done)))

/* Reads the configuration, and fails unless the image can run here. */
int oci_get_variables(struct repository *repository, const struct oci_image *image, const atomic_bool *cancelled,
                      json_t **ret, struct error *err);

/* Gets one of the "manifests" or "blobs". Another size or digest than the descriptor's is -EBADMSG. */
int oci_get(struct repository *repository, const char *kind, const struct descriptor *descriptor,
            struct download *download, struct error *err);
