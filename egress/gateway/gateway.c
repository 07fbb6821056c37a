#include "egress/gateway/gateway.h"

struct gateway gateway;

bool is_public_name(const char *name)
{
    return name_is_public(name, gateway.public.host);
}

bool proxy_resolves(const char *name)
{
    return gateway.settings->proxy_resolves && !targets_have_name(&gateway.settings->no_proxy, name);
}
