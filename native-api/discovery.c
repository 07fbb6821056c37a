#include "native-api/request.h"

const struct route discovery_routes[] = {{0}};
