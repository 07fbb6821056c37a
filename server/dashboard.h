/* The dashboard's files, which are in the program. They hold no secret, so anyone may have them: the page is only one
 * more client of the two APIs. */
#pragma once

#include "common/http/server.h"
#include "engine/audit/ticket.h"

bool dashboard_owns(const char *path);
void dashboard_serve(struct http_exchange *exchange, struct ticket *ticket);
