/* "alcove template": a client of the server that runs in a data directory. */
#pragma once

#include "common/error.h"

int template_command(const char *data_dir, char *const *words, struct error *err);
