/* Reads the settings of package clients. Their formats (INI, and the plainest TOML and YAML) are alike enough for one
 * lenient reader, which is safe because nothing that it finds is passed on unchecked. */
#pragma once

#include "common/json.h"

/* Sets each setting whose name matches `wanted`, an extended glob, to the array of its value's words. A name is "key",
 * "section.key", or "table.N.key" in the Nth [[table]] from 0, with "-" for "_". */
void ini_parse(json_t *settings, const char *text, const char *wanted);
/* A file that cannot be read, and a `path` of NULL, set nothing. */
void ini_read(json_t *settings, const char *path, const char *wanted);
/* Sets `name` to the words of an environment variable, if that has any. */
void ini_read_variable(json_t *settings, const char *name, const char *variable);
/* The first word of a setting, or NULL. */
const char *ini_first(const json_t *settings, const char *name);
