/* The variables that point the SDKs at a server. */
#pragma once

#include "common/error.h"

/* Notes how clients find the server of a data directory. `trust` is the directory of trust.h, or NULL. */
int environment_publish(const char *data_dir, const char *url, const char *domain, const char *trust,
                        struct error *err);
/* Returns a strv of names and values in turn. */
int environment_read(const char *data_dir, char ***ret, struct error *err);
/* As "export" lines, on stdout. For a `remote` shell they bring the server's authority with them. */
int environment_print(const char *data_dir, bool remote, struct error *err);
/* The `trust` that was published, or NULL. */
char *environment_trust(const char *data_dir);
