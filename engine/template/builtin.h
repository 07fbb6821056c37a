/* The built-in templates beyond "base". Each is an image that its recipe in templates/ makes from base's on first use,
 * cached for every server on the host, and perhaps a service that runs in every sandbox. */
#pragma once

#include "engine/image/image.h"

struct builtin {
    const char *name, *description;
    const char *image_name; /* What Dockerfiles call it, without a tag; or NULL. */
    int64_t cpus, memory_mib;
    const char *variables;     /* A JSON object as text, like an image's ENV; or NULL. */
    const char *start, *ready; /* Shell commands, which run as root; or NULL. */
    struct {
        const char *start, *end;
    } recipe;
};

extern const struct builtin builtins[]; /* Up to one without a name. */

/* Whether the cache has its image. If so, *digest is that by which template_image() finds it. Blocks only briefly. */
bool builtin_cached(const struct builtin *builtin, const char *cache_dir, char digest[static DIGEST_SIZE]);
/* Blocks for minutes if it has to make the image. */
int builtin_make(const struct builtin *builtin, const char *cache_dir, const struct progress *progress,
                 char digest[static DIGEST_SIZE], struct error *err);
