/* Carries the calls of the guest kernel's NFS client to a volume's exporter on the host. A snapshot severs vsock, but
 * not the kernel's connection to this relay, which dials again and repeats the call. Each relay is a thread that waits
 * for nothing else in envd, since any other may be waiting for the volume. */
#pragma once

#include "common/error.h"

/* Takes the listener, which must not block. A relay never ends. */
int relay_start(int listener, const char *key, struct error *err);

/* Holds new calls back and waits for those under way, or lets them go on. A call that a snapshot caught without its
 * reply would be carried out twice, and a removal, say, would then fail. */
void relays_hold(bool on);
