#include "common/netlink.h"
#include "egress/egress.h"
#include "egress/firewall.h"
#include "egress/hub.h"

int egress_probe(struct error *err)
{
    cleanup_close int hub = netns_run(-1, netns_open_own, NULL, err), guest = netns_run(-1, netns_open_own, NULL, err);
    int r = MIN(hub, guest);
    if (r >= 0)
        r = firewall_install(hub, &(struct settings){.flows_per_second = 1}, err);
    if (r >= 0)
        r = hub_link(hub, "probe", guest, err);
    return MIN(r, 0);
}
