/* Encrypts what other parts must store, such as a webhook's signing secret, under the key of the secrets. A value is
 * bound to its tenant and to the id of its owner. Loop thread only. */
#pragma once

#include "engine/secret/secrets.h"

/* Either `sealed` or `error` is NULL. */
typedef void custody_callback(void *data, const char *sealed, const struct error *error);
void custody_seal(struct secrets *secrets, const char *tenant, const char *id, const char *value,
                  custody_callback *done, void *data);
/* For the caller to wipe. NULL if it was sealed with another key. */
char *custody_open(const struct secrets *secrets, const char *tenant, const char *id, const char *sealed);
