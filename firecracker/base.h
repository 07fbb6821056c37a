/* Base snapshots: a template booted once and saved, from which each new guest is restored. One fits one build of the
 * stock, one template, one set of the files that all guests are given, and one size. Blocks. */
#pragma once

#include "firecracker/host.h"

/* Makes the one for this spec, if it is missing. */
int base_prepare(const struct vm_host *host, const struct guest_spec *spec, struct error *err);
/* Makes the spec's disk from it, and stages its memory in the slot's jail. */
int base_instantiate(const struct vm_host *host, const struct guest_spec *spec, struct error *err);
/* After it has failed to load, so that the next guest makes another. */
void base_discard(const struct vm_host *host, const struct guest_spec *spec);
