/* ONC RPC (RFC 5531), with two programs: NFS, and the one that hands out the root's file handle. */
#pragma once

#include "nfs/xdr.h"

/* Carries out one call, and appends the reply. Fails with -EPROTO if it is not a call. */
int rpc_answer(struct xdr call, struct buf *reply);
