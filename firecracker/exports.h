/* A VM has no device for sharing files, so each of its volumes gets an exporter (nfs/exporter.h), which listens on a
 * port of its vsock. Exporters are in the slot's cgroup: they count against its limits, outlive the server, and end
 * with it. */
#pragma once

#include "firecracker/jail.h"

/* Blocks. Once the jail has started, and before the guest runs. */
int exports_start(const struct jail *jail, const struct guest_spec *spec, struct error *err);
