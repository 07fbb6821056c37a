#pragma once

#include "server/cli/cli.h"

/* Of the command if there is one, else of the noun, else of the program. */
void help_print(FILE *out, const struct command *noun, const struct command *command);
