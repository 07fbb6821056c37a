#include "e2b-compat/page.h"

#include <inttypes.h>

#include "common/encoding.h"

#define PAGE_MAX 100

int e2b_page_read(struct page *page, const struct request *request, struct error *err)
{
    page->limit = PAGE_MAX;
    if (query_read_int(request, "limit", 1, PAGE_MAX, &page->limit, err) < 0)
        return -EINVAL;
    cleanup_free char *token = xstrdup(query_get(request->query, "nextToken"));
    if (isempty(token))
        return 0;
    char *id = token;
    if (parse_int(strsep(&id, "_"), 0, INT64_MAX, &page->cursor_time) < 0 || !hex_valid(id, ID_SIZE - 1))
        return error_say(err, EINVAL, "'nextToken' is not one that this server gave out");
    TEXT_COPY(page->cursor_id, id);
    return 0;
}

static int compare(const void *first, const void *second, void *page)
{
    const struct page_entry *a = first, *b = second;
    int order = a->time != b->time ? (a->time > b->time ? 1 : -1) : strcmp(a->id, b->id);
    return ((struct page *)page)->oldest_first ? order : -order;
}

void e2b_page_offer(struct page *page, struct page_entry entry)
{
    if (isempty(page->cursor_id) ||
        compare(&entry, &(struct page_entry){page->cursor_time, page->cursor_id, NULL}, page) > 0)
        buf_append(&page->entries, &entry, sizeof(entry));
}

void e2b_page_reply(struct page *page, const struct request *request,
                    json_t *(*render)(const struct e2b *e2b, const void *item))
{
    struct page_entry *entries = (void *)buf_data(&page->entries);
    int64_t count = (int64_t)(page->entries.size / sizeof(*entries));
    qsort_r(entries, (size_t)count, sizeof(*entries), compare, page);

    json_t *reply = json_array();
    for (int64_t i = 0; i < MIN(count, page->limit); i++)
        json_array_append_new(reply, render(request->e2b, entries[i].item));
    if (count > page->limit) {
        cleanup_free char *token =
            xasprintf("%" PRId64 "_%s", entries[page->limit - 1].time, entries[page->limit - 1].id);
        call_header(request->call, "X-Next-Token", token);
    }
    call_reply(request->call, 200, reply);
    buf_done(&page->entries);
}
