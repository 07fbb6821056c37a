/* Who this guest is, as the host said when it claimed it. */
#pragma once

#include "common/json.h"

int identity_claim(const json_t *request, struct error *err);

/* The sandbox's variables, borrowed. Loop thread only. */
json_t *identity_variables(void);
const char *identity_user(void);
/* Empty if the template names none. */
const char *identity_workdir(void);
