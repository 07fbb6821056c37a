/* The release archive carries its libraries, and finds them from its own path. An embedded program has no path. */
#pragma once

/* Returns "LD_LIBRARY_PATH=...", with which a program loads its libraries from where this one did; or NULL. */
char *libraries_variable(void);
