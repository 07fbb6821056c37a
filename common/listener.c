#include "common/listener.h"

#include <sys/socket.h>

#define BACK_OFF 50

struct listener {
    struct watch *watch;
    struct timer *back_off;
    accept_callback *on_accept;
    void *data;
};

static void on_connection(void *data, int events)
{
    struct listener *listener = data;
    int fd = accept4(watch_fd(listener->watch), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        listener->on_accept(listener->data, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
        watch_set(listener->watch, 0);
        timer_start(listener->back_off, BACK_OFF);
    }
}

static void on_back_off_over(void *data)
{
    struct listener *listener = data;
    watch_set(listener->watch, UV_READABLE);
}

struct listener *listener_new(int fd, accept_callback *on_accept, void *data)
{
    struct listener *listener = xzalloc(sizeof(*listener));
    listener->watch = watch_new(fd, UV_READABLE, on_connection, listener);
    listener->back_off = timer_new(on_back_off_over, listener);
    listener->on_accept = on_accept;
    listener->data = data;
    return listener;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    watch_free(listener->watch);
    timer_free(listener->back_off);
    free(listener);
}
