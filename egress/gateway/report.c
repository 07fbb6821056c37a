#include "egress/gateway/report.h"

#include <netinet/in.h>

#include "egress/gateway/uplink.h"

#define KINDS_MAX 20
#define PERIOD SECONDS(1)
#define DENIED "egress_denied"

struct reports {
    struct timer *period;
    struct kind {
        char *message;
        json_t *fields;
        int repeats;
    } kinds[KINDS_MAX];
    size_t count;
    int others;
};

static void send_entry(const struct guest *guest, const char *message, json_t *fields, int count)
{
    json_object_set_new(fields, "count", json_sprintf("%d", count));
    uplink_log(guest->sandbox, message, fields);
}

void reports_flush(struct guest *guest)
{
    cleanup_free struct reports *reports = TAKE(guest->reports);
    if (!reports)
        return;
    for (struct kind *kind = reports->kinds; kind < reports->kinds + reports->count; kind++) {
        cleanup_free char *message = xasprintf("%s (%d more)", kind->message, kind->repeats);
        if (kind->repeats > 0)
            send_entry(guest, message, kind->fields, kind->repeats);
        free(kind->message);
        json_decref(kind->fields);
    }
    if (reports->others > 0) {
        cleanup_free char *message = xasprintf("Blocked %d more attempts in the same second", reports->others);
        cleanup_json json_t *fields = json_pack("{s:s, s:s}", "event", DENIED, "reason", "too many to list");
        send_entry(guest, message, fields, reports->others);
    }
    timer_free(reports->period);
}

static void on_period_over(void *guest)
{
    reports_flush(guest);
}

/* `what` begins the message. */
static void report(struct guest *guest, const char *event, const char *protocol, const char *what,
                   const char *destination, const char *reason)
{
    if (!guest->reports) {
        guest->reports = xzalloc(sizeof(*guest->reports));
        guest->reports->period = timer_new(on_period_over, guest);
        timer_start(guest->reports->period, PERIOD);
    }
    struct reports *reports = guest->reports;
    cleanup_free char *message = xasprintf("%s %s: %s", what, destination, reason);
    struct kind *kind = reports->kinds;
    while (kind < reports->kinds + reports->count && !streq(kind->message, message))
        kind++;
    if (kind < reports->kinds + reports->count) {
        kind->repeats++;
    } else if (reports->count == KINDS_MAX) {
        reports->others++;
    } else {
        reports->count++;
        kind->message = TAKE(message);
        kind->fields = json_pack("{s:s, s:s, s:o, s:o}", "event", event, "protocol", protocol, "destination",
                                 json_text(destination), "reason", json_text_sized(reason, strnlen(reason, 200)));
        send_entry(guest, kind->message, kind->fields, 1);
    }
}

static char *describe(const struct flow_key *key, const char *name)
{
    char address[ADDRESS_TEXT_SIZE];
    ipv4_format(key->address, address);
    if (key->port == 0)
        return xstrdup(address);
    return name ? xasprintf("%.180s (%s:%u)", name, address, key->port) : xasprintf("%s:%u", address, key->port);
}

void report_denied(struct guest *guest, const struct flow_key *key, const char *name, const char *reason)
{
    cleanup_free char *destination = describe(key, name);
    guest->refusals += key->protocol == IPPROTO_TCP;
    if (key->protocol == IPPROTO_TCP)
        report(guest, DENIED, "tcp", "Blocked TCP to", destination, reason);
    else if (key->protocol == IPPROTO_UDP)
        report(guest, DENIED, "udp", "Blocked UDP to", destination, reason);
    else
        report(guest, DENIED, "ip", key->protocol == IPPROTO_ICMP ? "Blocked ICMP to" : "Blocked a packet to",
               destination, reason);
}

void report_denied_lookup(struct guest *guest, const char *name, const char *reason)
{
    cleanup_free char *destination = xstrndup(name, 200);
    report(guest, DENIED, "dns", "Blocked the lookup of", destination, reason);
}

void report_failed(struct guest *guest, const struct flow_key *key, const char *name, const char *reason)
{
    cleanup_free char *destination = describe(key, name);
    report(guest, "egress_failed", "tcp", "Cannot reach", destination, reason);
}
