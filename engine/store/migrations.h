#pragma once

/* The script at index n takes the schema from version n to n + 1; NULL ends the list. A released one never changes. */
extern const char *const migrations[];
/* Likewise, for what only a cluster has. They run after all of the others. */
extern const char *const cluster_migrations[];
