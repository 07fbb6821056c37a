#include "egress/gateway/control.h"

#include "common/listener.h"
#include "egress/gateway/guest.h"
#include "egress/gateway/trust.h"
#include "egress/gateway/uplink.h"
#include "egress/wire.h"

#define FIRST_CALL_TIMEOUT SECONDS(10)
#define HTTPS_PORT 443

struct client {
    struct stream *stream;
    struct buf partial;
};

static size_t client_count;

static uint32_t link_of(const json_t *value)
{
    return (uint32_t)json_integer_value(value);
}

static int configure(const json_t *request, struct error *err)
{
    CLEANUP(settings_free) struct settings *settings = NULL;
    int r = settings_parse(json_object_get(request, "settings"), &settings, err);
    if (r < 0)
        return r;
    trust_configure(json_get_string(request, "authority"), json_get_string(request, "trusted"));
    settings_free(gateway.settings);
    gateway.settings = TAKE(settings);
    free(gateway.door);
    gateway.door = xstrdup(json_get_string(request, "door"));
    if (endpoint_parse(json_get_string(request, "public_domain") ?: "", HTTPS_PORT, &gateway.public, NULL) < 0)
        gateway.public = (struct endpoint){0};
    for (struct guest *guest = NULL; (guest = guest_next(guest));)
        guest_review(guest);
    return 0;
}

static int admit(const json_t *request, struct error *err)
{
    const char *sandbox = json_get_string(request, "sandbox");
    if (!gateway.settings || !sandbox)
        return error_say(err, EINVAL, "it is not configured, or no sandbox is named");
    struct policy *policy;
    int r = policy_parse(json_object_get(request, "policy"), &policy, err);
    if (r >= 0)
        guest_admit(link_of(json_object_get(request, "link")), sandbox, policy, json_get_string(request, "inherit"));
    return r;
}

static void keep(const json_t *links)
{
    for (struct guest *guest = guest_next(NULL), *next; guest; guest = next) {
        next = guest_next(guest);
        size_t i = 0;
        while (i < json_array_size(links) && link_of(json_array_get(links, i)) != guest->link)
            i++;
        if (i == json_array_size(links))
            guest_remove(guest);
    }
}

static json_t *answer(const char *op, const json_t *request)
{
    struct guest *guest = guest_find(link_of(json_object_get(request, "link")));
    struct error err;
    int r = 0;
    if (streq(op, "hello"))
        return json_pack("{s:s}", "program", gateway.program);
    if (streq(op, "count"))
        return guest ? guest_count(guest) : json_pack("{s:s}", "error", "it has no such link");
    if (streq(op, "configure"))
        r = configure(request, &err);
    else if (streq(op, "admit"))
        r = admit(request, &err);
    else if (streq(op, "keep"))
        keep(json_object_get(request, "links"));
    else if (!streq(op, "remove"))
        r = error_say(&err, EINVAL, "unknown request");
    else if (guest)
        guest_remove(guest);
    return r < 0 ? json_pack("{s:o}", "error", json_text(err.message)) : json_object();
}

static void end_if_needless(void *data)
{
    if (client_count == 0 && !uplink_attached() && !guest_next(NULL))
        _exit(0);
}

static void client_free(struct client *client)
{
    stream_free(client->stream);
    buf_done(&client->partial);
    free(client);
    client_count--;
    end_if_needless(NULL);
}

static void on_news(void *data)
{
    struct client *client = data;
    while (client->stream) {
        cleanup_json json_t *request = wire_read(client->stream, &client->partial);
        const char *op = json_get_string(request, "op");
        if (!request)
            break;
        if (streq(op, "subscribe"))
            uplink_attach(TAKE(client->stream), end_if_needless);
        else
            wire_write(client->stream, answer(op, request));
    }
    if (!client->stream || client->stream->eof)
        client_free(client);
}

static void on_connection(void *data, int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 || peer.uid != 0) {
        close(fd);
        return;
    }
    struct client *client = xzalloc(sizeof(*client));
    client->stream = stream_new_socket(fd);
    stream_set_owner(client->stream, on_news, client);
    client_count++;
}

void control_listen(int fd)
{
    listener_new(fd, on_connection, NULL);
    timer_start(timer_new(end_if_needless, NULL), FIRST_CALL_TIMEOUT);
}
