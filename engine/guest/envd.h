#pragma once

#include "engine/datadir.h"

/* Writes the envd that is built into this program to the data directory, named by its digest. */
int envd_install(const struct datadir *datadir, char digest[static DIGEST_SIZE], struct error *err);
char *envd_path(const struct datadir *datadir, const char *digest);
