/* How a command on this host reaches the server of a data directory. The public URL will not do: it leads through DNS
 * and perhaps a proxy, which may be gone at a shutdown, and after a restore it still names the original. */
#pragma once

#include "common/error.h"
#include "server/address.h"

/* Returns a descriptor, to be closed before the listener is. */
int presence_announce(const char *data_dir, const struct address *listener, bool tls, struct error *err);
/* Gives the listener as a URL, or NULL if the server is of a release that announces none. Fails with -ECONNREFUSED if
 * it has stopped, since anybody may have its port by now. */
int presence_find(const char *data_dir, char **ret, struct error *err);
