/* Templates: read-only ext4 images. The built-in ones are made from their recipes in templates/ on first use, and
 * cached for every server on the host. */
#pragma once

#include "engine/record.h"

#define TEMPLATE_BASE "base"

struct template
{
    const char *id;
    const char *user, *workdir; /* The defaults of commands. An empty workdir means home. */
    char digest[DIGEST_SIZE];   /* Of the image. */
    char *image;
};

bool template_cached(const char *cache_dir);
/* Blocks for minutes if it has to build, showing progress on stderr. */
int template_open_base(struct template *template, const char *cache_dir, struct error *err);
void template_close(struct template *template);

/* Whether "[namespace/]name[:tag]", in any case, means this template. */
bool template_matches(const struct template *template, const char *reference);
