/* Images from OCI and Docker registries, as templates' ext4 images. Calls block and may come from any thread. */
#pragma once

#include <stdatomic.h>

#include "common/json.h"
#include "engine/datadir.h"

struct images;

/* `settings` is the operator's "images" section, or NULL. An error names the key. */
int images_open(json_t *settings, const struct datadir *datadir, struct images **ret, struct error *err);
/* Finds what that would refuse in them. */
int images_check(json_t *settings, struct error *err);
void images_close(struct images *images);

/* How long work says what it is doing, and learns that it should stop. */
struct progress {
    void (*log)(void *data, const char *line);
    void *data;
    const atomic_bool *cancelled; /* Once set, the work soon fails with -ECANCELED. */
};

struct image_request {
    const char *reference; /* As "docker pull" takes it. */
    /* NULL, or one of {"username", "password"}, {"aws_access_key_id", "aws_secret_access_key", "aws_region"} and
     * {"gcp_service_account"}. */
    json_t *credentials;
    struct progress progress;
};

struct image {
    char digest[DIGEST_SIZE];          /* Of the ext4 image, by which template_image() finds it. */
    char manifest_digest[DIGEST_SIZE]; /* Without "sha256:". */
    json_t *variables;                 /* Its ENV, as an object. The caller's to release. */
};

/* Always asks the registry what the reference means now, but fetches and unpacks nothing that it has. Pulls of one
 * image at one time share the work. What it leaves over is for images_collect(). */
int images_pull(struct images *images, const struct image_request *request, struct image *ret, struct error *err);
/* Removes the images and blobs that no pull has used in the last hour, unless `keep` has the image's digest. Adds the
 * digests of the images that it removed to *ret_removed. */
int images_collect(struct images *images, char *const *keep, char ***ret_removed, struct error *err);
