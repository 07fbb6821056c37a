/* The exporter, alcove-nfs, serves one volume to one VM in NFS version 3 (RFC 1813). That protocol leaves no state with
 * the server, so a VM that was restored or forked goes on with a new exporter as if it were the old one.
 *
 * It is started as root, with these descriptors and variables. It confines itself, and then writes one NUL to stderr;
 * or else why it could not. envd/protocol.h describes its connections. */
#pragma once

enum {
    EXPORTER_ROOT = 3, /* The top directory of the volume's filesystem. */
    EXPORTER_LISTENER = 4
};

#define EXPORTER_NAME "alcove-nfs"
#define EXPORTER_KEY "KEY"       /* What a connection must open with. */
#define EXPORTER_SECRET "SECRET" /* Signs file handles. */
