/* Which tenants the admin routes show to a request: its own, or all to an admin that has named none. */
#pragma once

#include "native-api/request.h"

bool request_sees_all(const struct request *request);
bool request_sees(const struct request *request, const char *tenant);
/* Fails with -ENOENT, also for one that it does not see. */
int request_find_tenant(const struct request *request, const char *name, const struct tenant_record **ret,
                        struct error *err);
