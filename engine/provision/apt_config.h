/* Reads apt's configuration, since running apt-config would slow every start of the server. */
#pragma once

#include "common/json.h"

/* Sets those members of `settings` that it has already, such as "acquire::check-date", in lower case. */
void apt_config_parse(json_t *settings, const char *text);
/* The same for the host's files, in apt's order. */
void apt_config_read(json_t *settings);
/* Whether apt takes the value for "no". */
bool apt_config_is_off(const char *value);
