#include "native-api/request.h"

const struct route stats_routes[] = {{0}};
