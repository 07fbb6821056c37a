#include "native-api/request.h"

const struct route file_routes[] = {{0}};
