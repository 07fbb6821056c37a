#include "native-api/request.h"

const struct route data_plane_routes[] = {{0}};
