/* CRIU's list of the files that a guest has open: files.img in the directory of a dump. */
#pragma once

#include "common/error.h"

/* Fails with -EIO if a restore would not find one of them. */
int criu_files_check(const char *directory, struct error *err);
/* CRIU refuses to restore a file whose size or mode has changed. This lets those below `paths` change. */
int criu_files_loosen(const char *directory, char *const *paths, struct error *err);
