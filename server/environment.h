/* The variables that point the SDKs at a server. */
#pragma once

#include "common/error.h"

/* Notes where the server of a data directory listens: "host:port". */
int environment_publish(const char *data_dir, const char *address, struct error *err);
/* Returns a strv of names and values in turn. */
int environment_read(const char *data_dir, char ***ret, struct error *err);
/* As "export" lines, on stdout. */
int environment_print(const char *data_dir, struct error *err);

/* For host names that clients make up: "localhost:port". */
char *environment_domain(const char *address);
