/* The guest's user on whose behalf a call is made. The process takes on its ids, so the host's kernel judges most of
 * what it may do. Who it is, is the guest's word: its root has the whole volume anyway. */
#pragma once

#include <sys/stat.h>

#include "nfs/xdr.h"

/* From a call's AUTH_SYS credential. With a NULL or a malformed one it is nobody. */
int caller_become(struct xdr *credential);
/* While on, the process has root's powers over the volume's files. Leaves errno alone. */
void caller_raise(bool on);
/* What the mode bits allow it, in R_OK, W_OK and X_OK. */
unsigned caller_rights(const struct stat *st);
