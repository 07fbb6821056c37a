/* Patterns for relative paths. Within a name they are the shell's, with "{a,b}"; "**" is any number of directories. One
 * without a slash matches at any depth, and one that matches a directory matches all below it. */
#pragma once

#include "common/error.h"

#define GLOBS_MAX 256

/* Adds to a strv what the pattern stands for. Fails with -EINVAL. */
int globs_add(char ***globs, const char *pattern, struct error *err);
bool globs_match(char *const *globs, const char *path);
