#include "server/passage.h"

#include <arpa/inet.h>

#define REQUEST_ID_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._:-"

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

void passage_end(struct ticket *ticket, int status)
{
    ticket_close(ticket, status ?: STATUS_CLIENT_LEFT);
}
