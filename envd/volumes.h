/* A VM's volumes: NFS mounts, whose server is a relay (relay.h) to the host. */
#pragma once

#include "common/json.h"

/* Carries out a "mount" request. Blocks. */
int volumes_mount(const json_t *request, struct error *err);
