/* A sandbox in E2B's three shapes. The Python SDK raises on any missing key that its schema requires. */
#pragma once

#include "e2b-compat/e2b.h"

json_t *render_connection(const struct e2b *e2b, const struct sandbox_record *sandbox);
json_t *render_listed(const struct sandbox_record *sandbox);
json_t *render_detail(const struct e2b *e2b, const struct sandbox_record *sandbox);
/* NULL stays NULL. */
json_t *render_metadata(json_t *metadata);
