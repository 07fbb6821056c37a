/* A request for a command or a terminal, as the command that envd/protocol.h describes. */
#pragma once

#include "native-api/request.h"

extern const struct field exec_fields[], terminal_fields[];

/* Both fail as a handler does. */
int command_read_exec(struct request *request, json_t **ret, struct error *err);
int command_read_terminal(struct request *request, json_t **ret, struct error *err);

/* Whether an object has "cols" and "rows" that a terminal can have. */
bool is_terminal_size(const json_t *size);
