#include "egress/gateway/gateway.h"

struct gateway gateway;

bool is_public_name(const char *name)
{
    size_t digits = name ? strspn(name, "0123456789") : 0;
    const char *dot = digits > 0 && name[digits] == '-' ? strchr(name, '.') : NULL;
    return dot && streq(dot + 1, gateway.public.host);
}

bool proxy_resolves(const char *name)
{
    return gateway.settings->proxy_resolves && !targets_have_name(&gateway.settings->no_proxy, name);
}
