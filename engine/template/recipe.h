/* What the recipes of the built-in templates share: how they run, and where the cache keeps what they made. */
#pragma once

#include "engine/image/image.h"

/* Runs a script with its arguments. In namespaces of its own, its mounts and processes end with it, however it ends. */
#define RECIPE_COMMAND(script, ...)                                                                                \
    ((const char *[]){"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script, \
                      "recipe", __VA_ARGS__, NULL})

char *recipe_image_path(const char *cache_dir, const char *digest);
/* Makes the cache's directories, and an absolute path in it for a build to work in. */
int recipe_prepare(const char *cache_dir, const char *work_name, char **ret_work_dir, struct error *err);
/* A `key` is the digest of all that goes into a recipe. */
bool recipe_find(const char *cache_dir, const char *key, char digest[static DIGEST_SIZE]);
/* Moves the file `output` into the cache. */
int recipe_keep(const char *cache_dir, const char *key, const char *output, char digest[static DIGEST_SIZE],
                struct error *err);
