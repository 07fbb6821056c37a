#include "server/passage.h"

#include <arpa/inet.h>

#include "common/clock.h"
#include "engine/metrics/metric.h"

#define FAILURE_LINES_MAX 50 /* In a second. */
#define REQUEST_ID_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._:-"

static bool logs_all;

static char *choose_id(const struct http_head *head)
{
    const char *given = http_header(head, REQUEST_ID_HEADER);
    if (isempty(given))
        given = http_header(head, "X-Correlation-Id");
    if (!isempty(given) && strlen(given) < REQUEST_ID_SIZE && !given[strspn(given, REQUEST_ID_CHARACTERS)])
        return xstrdup(given);
    return xasprintf("req_%s", id_format_uuid(id_new((char[ID_SIZE]){0}), (char[UUID_SIZE]){0}));
}

/* The operator's proxy adds its own peer last. All before that is the client's claim. */
static const char *address_of(const struct e2b_client *client, const struct http_head *head)
{
    const char *last = NULL;
    for (size_t i = 0; client->is_proxy && i < head->header_count; i++)
        if (strcasecmp(head->headers[i].name, CLIENT_HEADER) == 0)
            last = head->headers[i].value;
    if (!last)
        return client->address;
    last = strrchr(last, ',') ?: last;
    last += strspn(last, ", \t");
    struct in6_addr parsed;
    return inet_pton(AF_INET, last, &parsed) > 0 || inet_pton(AF_INET6, last, &parsed) > 0 ? last : client->address;
}

void passage_begin(struct ticket *ticket, struct engine *engine, const struct e2b_client *client,
                   const struct http_head *head)
{
    cleanup_free char *id = choose_id(head);
    ticket_open(ticket, engine, head->method, id, address_of(client, head));
}

static const char *api_of(const struct ticket *ticket)
{
    return ticket->api ?: "other";
}

static const char *route_of(const struct ticket *ticket)
{
    return ticket->route ?: "other";
}

static const char *method_of(const struct ticket *ticket)
{
    const char *method = ticket->record.method;
    return words_contain("GET HEAD POST PUT PATCH DELETE OPTIONS", method) ? method : "other";
}

/* A sandbox's own server may answer with any status, so only those that say something of this one keep their number. */
static void count(const struct ticket *ticket, int status, int64_t age)
{
    char word[16];
    snprintf(word, sizeof(word), "%d", status);
    if (!words_contain("401 403 429 499 502 503", word))
        snprintf(word, sizeof(word), "%dxx", MIN(status / 100, 9));
    metric_add(METRIC_REQUESTS, 1, api_of(ticket), route_of(ticket), word);
    metric_add(METRIC_REQUEST_DURATION, age, api_of(ticket), method_of(ticket), route_of(ticket));
}

/* Anyone can get a 500 from a sandbox's own server, and any key a 501. Neither must fill the disk that way,
 * and strangers have a ration of their own, so that they cannot hide the failures of others. */
static bool may_log_failure(bool has_key)
{
    static int64_t second[2], lines[2];
    int64_t now = clock_monotonic() / SECONDS(1);
    lines[has_key] = now == second[has_key] ? lines[has_key] + 1 : 1;
    second[has_key] = now;
    if (lines[has_key] == FAILURE_LINES_MAX + 1)
        log_warn("leaving out this second's further failures of requests that have %s key", has_key ? "a" : "no");
    return log_shows(LEVEL_WARN) && lines[has_key] <= FAILURE_LINES_MAX;
}

/* The route's pattern stands for the path, which may hold a signed link or a file's name. */
static void write_line(const struct ticket *ticket, int status, int64_t age)
{
    const struct audit_record *record = &ticket->record;
    const struct key_record *key = key_find(ticket->engine, ticket->caller.key);
    const char *tenant = isempty(ticket->caller.tenant) ? record->tenant : ticket->caller.tenant;
    char code[16], duration[32];
    snprintf(code, sizeof(code), "%d", status);
    snprintf(duration, sizeof(duration), "%.3f", (double)age / 1000);
    const struct log_field fields[] = {
        {"request_id", record->request_id, false},
        {"api", api_of(ticket), false},
        {"method", method_of(ticket), false},
        {"route", route_of(ticket), false},
        {"status", code, true},
        {"duration_ms", duration, true},
        {"tenant", engine_tenant_name(ticket->engine, tenant), false},
        {"key", key ? key->name : NULL, false},
        {"address", record->address, false},
        {0},
    };
    log_record(status >= 500 ? LEVEL_WARN : LEVEL_INFO, "request", fields);
}

void passage_end(struct ticket *ticket, int status)
{
    int64_t age = ticket_age(ticket);
    status = status ?: STATUS_CLIENT_LEFT;
    ticket_close(ticket, status);
    count(ticket, status, age);
    bool has_key = !isempty(ticket->caller.key);
    bool failed = status >= 500 && (has_key || status != 502); /* That says "no such sandbox", as is_running() asks. */
    failed &= !streq(ticket->api, "monitor") || status != 503; /* A probe's answer, for as long as a drain lasts. */
    if (logs_all || (failed && may_log_failure(has_key)))
        write_line(ticket, status, age);
}

void passage_log_all(bool on)
{
    logs_all = on;
}
