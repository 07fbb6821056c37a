/* The kernel speaks NFS only over IP. Each relay therefore listens on the loopback of a network namespace of its own,
 * where the workload can neither reach it nor cut it off with a firewall. A mount stays with the namespace that it was
 * made from. */
#include "envd/volumes.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/queue.h>

#include "common/encoding.h"
#include "common/file.h"
#include "envd/protocol.h"
#include "envd/relay.h"

#define PORT 2049

/* Line by line:
 * Where the relay is.
 * Locks stay in this kernel. A call waits for as long as it takes.
 * What others change shows at once, and so does each write to them. */
#define OPTIONS                                                                                    \
    "vers=3,proto=tcp,addr=127.0.0.1,port=2049,mountproto=tcp,mountaddr=127.0.0.1,mountport=2049," \
    "sec=sys,noacl,nolock,hard,timeo=6000,"                                                        \
    "actimeo=0,lookupcache=none,write=wait"

struct volume {
    char key[ENVD_VOLUME_KEY_SIZE + 1];
    int network;
    SLIST_ENTRY(volume) link;
};

struct mounting {
    const char *key, *path;
    struct error *err;
    int result;
};

static SLIST_HEAD(, volume) volumes;

static int listen_in_new_network(struct error *err)
{
    struct sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    cleanup_close int fd =
        unshare(CLONE_NEWNET) < 0 ? -1 : socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno, "listen for the kernel");
    return take_fd(&fd);
}

static int enter_network(const char *key, struct error *err)
{
    struct volume *volume;
    SLIST_FOREACH(volume, &volumes, link)
        if (streq(volume->key, key))
            return setns(volume->network, CLONE_NEWNET) < 0 ? error_set(err, errno, "enter its network") : 0;

    cleanup_close int listener = listen_in_new_network(err);
    if (listener < 0)
        return listener;
    cleanup_close int network = ioctl(listener, SIOCGSKNS);
    int r = network < 0 ? error_set(err, errno, "keep its network") : relay_start(take_fd(&listener), key, err);
    if (r < 0)
        return r;
    volume = xzalloc(sizeof(*volume));
    TEXT_COPY(volume->key, key);
    volume->network = take_fd(&network);
    SLIST_INSERT_HEAD(&volumes, volume, link);
    return 0;
}

static void *mount_from_network(void *data)
{
    struct mounting *mounting = data;
    int r = enter_network(mounting->key, mounting->err);
    if (r >= 0 && mount("volume:/", mounting->path, "nfs", MS_NOSUID | MS_NODEV, OPTIONS) < 0)
        r = errno == ENODEV ? error_say(mounting->err, ENODEV, "the guest's kernel has no NFS client")
                            : error_set(mounting->err, errno, "mount");
    mounting->result = r;
    return NULL;
}

int volumes_mount(const json_t *request, struct error *err)
{
    struct mounting mounting = {json_get_string(request, "key"), json_get_string(request, "path"), err, 0};
    if (!mounting.key || !hex_valid(mounting.key, ENVD_VOLUME_KEY_SIZE) || !startswith(mounting.path, "/"))
        return error_say(err, EINVAL, "a mount needs a key and an absolute path");
    int r = dir_make(mounting.path, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    relays_hold(false);
    pthread_t thread; /* So that this one stays in the guest's network. */
    r = pthread_create(&thread, NULL, mount_from_network, &mounting);
    if (r != 0)
        return error_set(err, r, "start a thread");
    pthread_join(thread, NULL);
    return mounting.result;
}
