#include "native-api/request.h"

const struct route credential_routes[] = {{0}};
