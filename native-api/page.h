/* Lists, a page at a time. The caller offers every item with a key that sorts as text, and the page keeps those that
 * come next after its cursor. A cursor is signed, and is good only for the collection that it came from. */
#pragma once

#include "native-api/request.h"

#define PAGE_KEY_SIZE 160

typedef json_t *page_renderer(const void *item, const struct request *request);

struct page {
    struct request *request;
    const char *collection;
    bool descending;
    size_t limit;
    char after[PAGE_KEY_SIZE]; /* The key of the last item that the client has, or empty. */
    struct buf entries;
    bool cut_short; /* Set by the caller: more items come after those that it has offered. */
};

/* Reads "limit" and "cursor". Fails with -EINVAL. A page that has been offered nothing needs no freeing. */
int page_open(struct page *page, struct request *request, const char *collection, bool descending, struct error *err);
/* The item must last until page_reply(). */
void page_offer(struct page *page, const char *key, const void *item);
/* Answers the request. Without a renderer, the items are JSON. */
void page_reply(struct page *page, page_renderer *render);
