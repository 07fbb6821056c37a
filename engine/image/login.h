/* Every kind of credential comes down to HTTP's basic authentication. */
#pragma once

#include "common/json.h"
#include "engine/web.h"

/* The value of an Authorization header. Release it with wipe_text(). */
char *login_basic(const char *username, const char *password);
/* The same for the credentials of an image_request. It blocks if it has to ask AWS. */
int login_resolve(struct web *web, const json_t *credentials, char **ret, struct error *err);
