/* Paged lists. A cursor is the place of a page's last entry in the order, so that entries that come and go between
 * pages make no other one appear twice or not at all. */
#pragma once

#include "e2b-compat/request.h"

struct page_entry {
    int64_t time;
    const char *id;
    const void *item;
};

struct page {
    bool oldest_first;
    int64_t limit;
    int64_t cursor_time;
    char cursor_id[ID_SIZE]; /* Empty on the first page. */
    struct buf entries;
};

#define PAGE_WHOLE ((struct page){.limit = INT64_MAX})

/* Reads "limit" and "nextToken". */
int e2b_page_read(struct page *page, const struct request *request, struct error *err);
void e2b_page_offer(struct page *page, struct page_entry entry);
void e2b_page_reply(struct page *page, const struct request *request,
                    json_t *(*render)(const struct e2b *e2b, const void *item));
