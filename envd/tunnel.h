/* Joins a link of the host's to a TCP port of the guest (protocol.h). */
#pragma once

#include "common/stream.h"

/* Takes the stream. */
void tunnel_serve(struct stream *link);
