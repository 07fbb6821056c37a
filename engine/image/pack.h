/* Makes a template's image from a tree, with the options of templates/base/build.sh. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"

/* Adds to the tree the directories that a guest needs. */
int pack_tree(const char *tree, const char *image, const atomic_bool *cancelled, struct error *err);
