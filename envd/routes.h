/* envd's HTTP routes. */
#pragma once

#include "common/http/server.h"

extern const struct http_service host_service;  /* Everything, for requests that the host has authorised. */
extern const struct http_service local_service; /* What any process in the guest may ask. */
