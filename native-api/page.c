#include "native-api/page.h"

#include "common/encoding.h"

#define LIMIT_DEFAULT 100
#define LIMIT_MAX 1000
#define SIZE_WORTH_ENDING ((size_t)MIB(8))
#define MAC_DIGITS 32

struct entry {
    char key[PAGE_KEY_SIZE];
    const void *item;
};

static char *cursor_for(const struct page *page, const char *key)
{
    char digits[2 * PAGE_KEY_SIZE], mac[DIGEST_SIZE];
    cleanup_free char *text = xasprintf("cursor %s %s %s", page->request->tenant, page->collection, key);
    return xasprintf("pc1_%s.%.*s", hex_encode(digits, key, strlen(key)), MAC_DIGITS,
                     engine_sign(page->request->engine, text, mac));
}

static int read_cursor(struct page *page, const char *cursor, struct error *err)
{
    const char *digits = startswith(cursor, "pc1_") ?: "";
    size_t size = MIN(strspn(digits, "0123456789abcdef") / 2, sizeof(page->after) - 1);
    for (size_t i = 0; i < size; i++)
        page->after[i] = (char)strtol((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    cleanup_free char *expected = cursor_for(page, page->after);
    return secret_equal(cursor, expected) ? 0 : error_say(err, EINVAL, "'cursor' is not one that this list gave");
}

int page_open(struct page *page, struct request *request, const char *collection, bool descending, struct error *err)
{
    const char *text = query_get(request->query, "limit"), *cursor = query_get(request->query, "cursor");
    int64_t limit = 0;
    if (text && parse_int(text, 0, UINT16_MAX, &limit) < 0)
        return error_say(err, EINVAL, "'limit' must be a whole number from 0 to %d", UINT16_MAX);
    *page = (struct page){
        .request = request,
        .collection = collection,
        .descending = descending,
        .limit = (size_t)MIN(limit ?: LIMIT_DEFAULT, LIMIT_MAX),
    };
    return cursor ? read_cursor(page, cursor, err) : 0;
}

static int compare(const void *a, const void *b, void *data)
{
    const struct page *page = data;
    return page->descending ? strcmp(b, a) : strcmp(a, b); /* An entry begins with its key. */
}

void page_offer(struct page *page, const char *key, const void *item)
{
    struct entry entry = {.item = item};
    TEXT_COPY(entry.key, key);
    if (isempty(page->after) || compare(entry.key, page->after, page) > 0)
        buf_append(&page->entries, &entry, sizeof(entry));
}

void page_reply(struct page *page, page_renderer *render)
{
    struct entry *entries = (struct entry *)buf_data(&page->entries);
    size_t count = page->entries.size / sizeof(*entries), shown = 0;
    qsort_r(entries, count, sizeof(*entries), compare, page);
    json_t *data = json_array();
    for (size_t size = 0; shown < MIN(count, page->limit) && size < SIZE_WORTH_ENDING; shown++) {
        json_t *item = render ? render(entries[shown].item, page->request) : json_incref((json_t *)entries[shown].item);
        size += json_dumpb(item, NULL, 0, JSON_COMPACT);
        json_array_append_new(data, item);
    }
    bool more = shown < count || (page->cut_short && shown > 0);
    cleanup_free char *cursor = more ? cursor_for(page, entries[shown - 1].key) : NULL;
    buf_done(&page->entries);
    reply_json(page->request, 200, json_pack("{s:o, s:s?}", "data", data, "next_cursor", cursor));
}
