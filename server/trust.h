/* The files through which clients trust the server's own authority. They are in the cache, since only root may enter
 * the data directory. */
#pragma once

#include "common/error.h"

#define TRUST_AUTHORITY "ca.pem"
/* With all that the host trusts besides: most programs take such a file in place of their usual authorities. */
#define TRUST_BUNDLE "bundle.pem"

/* Those that point programs at a bundle. Up to a NULL. */
extern const char *const trust_variables[];

/* Writes both files, for anyone to read, and returns their directory. */
int trust_publish(const char *cache_dir, const char *authority, char **ret_directory, struct error *err);
void trust_withdraw(const char *directory);
/* Prints shell commands that make the like of that directory on any machine, and export the variables. */
int trust_print_installer(const char *directory, struct error *err);
