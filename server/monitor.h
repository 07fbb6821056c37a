/* The routes for those who watch the server: /health, /ready and /admin/metrics. Loop thread only. */
#pragma once

#include "common/http/server.h"
#include "engine/engine.h"

/* While the door refuses requests, that is only the route which says why. */
bool monitor_owns(const char *path, bool refusing);
/* Takes a request whose path it owns. */
void monitor_serve(struct http_exchange *exchange, struct ticket *ticket, const char *version);
