#include "native-api/request.h"

const struct route port_routes[] = {{0}};
