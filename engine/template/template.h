/* Templates: read-only ext4 images. The built-in ones are made from their recipes in templates/ on first use, and
 * cached for every server on the host. */
#pragma once

#include "engine/datadir.h"

#define TEMPLATE_BASE "base"

struct template
{
    const char *id;
    char digest[DIGEST_SIZE]; /* Of the image. */
    int64_t built_at;
};

/* A digest of the recipe of "base". */
char *template_base_key(char key[static DIGEST_SIZE]);
bool template_cached(const char *cache_dir);
/* Blocks for minutes if it has to build, showing progress on stderr. */
int template_open_base(struct template *template, const char *cache_dir, struct error *err);
/* The URLs that a built-in template's package clients go to, one on each line, as they said when it was built. */
int template_registries(const struct template *template, const char *cache_dir, char **ret, struct error *err);

/* For one that another host has built. */
int template_keep_registries(const struct template *template, const char *cache_dir, const char *registries,
                             struct error *err);

char *template_pinned_path(const struct datadir *datadir, const char *digest);
/* Where the image with that digest is: in the data directory if it is pinned there, else in the cache. */
char *template_image(const struct datadir *datadir, const char *cache_dir, const char *digest);
/* Gives the data directory its own link to an image, or its own copy, so that snapshots outlive the cache. */
int template_pin(const struct datadir *datadir, const char *cache_dir, const char *digest, struct error *err);
