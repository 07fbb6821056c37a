/* Sets of certificates: JSON objects whose keys are their DER in base64, in the order in which they were added. */
#pragma once

#include "common/json.h"

/* Adds those of a PEM text, except what `except` has (which may be NULL). Nothing else of the text is kept. */
void certificates_add(json_t *set, const char *pem, const json_t *except);
/* Adds those that this host trusts beyond the ones that its distribution ships. `root` is "" but in tests. */
void certificates_add_local(json_t *set, const char *root);
void certificates_write(const json_t *set, struct buf *pem);
