#include "native-api/request.h"

const struct route session_routes[] = {{0}};
