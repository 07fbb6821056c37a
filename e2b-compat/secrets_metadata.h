/* A secret's terms as E2B's metadata. Keys that begin with "alcove." carry the scope and the source, since the official
 * SDKs can send nothing else; the others are the caller's labels. */
#pragma once

#include "engine/secret/secrets.h"

/* `metadata` holds only strings, and must outlive the terms. These need secret_terms_done() even on failure. */
int secret_terms_read(json_t *metadata, struct secret_terms *ret, struct error *err);
void secret_terms_done(struct secret_terms *terms);

json_t *secret_render_metadata(const struct secret_record *secret);
