#include <fcntl.h>

#include "egress/egress.h"
#include "egress/firewall.h"
#include "egress/hub.h"
#include "egress/netlink.h"

static int open_namespace(void *data, struct error *err)
{
    int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open a network namespace") : fd;
}

int egress_probe(struct error *err)
{
    cleanup_close int hub = netns_run(-1, open_namespace, NULL, err), guest = netns_run(-1, open_namespace, NULL, err);
    int r = MIN(hub, guest);
    if (r >= 0)
        r = firewall_install(hub, &(struct settings){.flows_per_second = 1}, err);
    if (r >= 0)
        r = hub_link(hub, "probe", guest, err);
    return MIN(r, 0);
}
