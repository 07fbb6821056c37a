/* Has a guest's programs trust some authorities, wherever each of them looks. */
#pragma once

#include "engine/provision/provision.h"

/* Takes a set of engine/provision/certificates.h. */
void trust_give(struct provision *provision, json_t *certificates);
