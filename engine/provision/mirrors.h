/* Points a guest's package clients at the mirrors that the host's use. */
#pragma once

#include "engine/provision/provision.h"

/* Blocks: it runs apt-get. */
void mirrors_give(struct provision *provision);
