/* The API's description, openapi.json. It is kept by hand, and a unit test holds it to the route tables. */
#pragma once

#include "common/json.h"

/* A copy with every tier. */
int discovery_load(json_t **ret, struct error *err);
