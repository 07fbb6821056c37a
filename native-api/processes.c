#include "native-api/request.h"

const struct route process_routes[] = {{0}};
