/* For a reply whose bytes a stranger chose, on an origin that has pages of ours. */
#pragma once

#include "common/http/server.h"

/* Adds the headers with which a browser shows the reply as a page of no origin, without scripts or forms, and keeps no
 * copy. A copy could later answer a request for one of our own pages. */
void http_confine(struct http_exchange *exchange);
/* Whether a header of the stranger's would undo that, or have a browser treat the whole origin differently. */
bool http_header_escapes(const char *name);
