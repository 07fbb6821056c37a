#pragma once

/* The script at index n takes the schema from version n to n + 1; NULL ends the list. A released one never changes. */
extern const char *const migrations[];
