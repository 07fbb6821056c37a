/* "ERRAND HOPS VERSION FROM_PROXY ADDRESS FULL", with "-" for no address. */
#include "server/cluster/waybill.h"

#include <inttypes.h>

char *waybill_format(const struct waybill *waybill, enum errand errand, char text[static WAYBILL_SIZE])
{
    snprintf(text, WAYBILL_SIZE, "%d %d %" PRId64 " %d %s %s", errand, waybill->hops + 1, waybill->version,
             waybill->from_proxy, isempty(waybill->address) ? "-" : waybill->address, waybill->full);
    return text;
}

bool waybill_read(struct http_exchange *exchange, struct waybill *ret)
{
    cleanup_free char *text = xstrdup(http_header(http_request(exchange), WAYBILL_HEADER));
    http_drop_header(exchange, WAYBILL_HEADER);
    char *rest = text;
    int64_t numbers[4];
    const int64_t most[] = {ERRAND_FIND_SIGNER, INT16_MAX, INT64_MAX, 1};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (!rest || parse_int(strsep(&rest, " "), 0, most[i], &numbers[i]) < 0)
            return false;
    const char *address = strsep(&rest, " ");
    *ret = (struct waybill){(enum errand)numbers[0], (int)numbers[1], numbers[2], numbers[3], "", ""};
    TEXT_COPY(ret->address, !address || streq(address, "-") ? "" : address);
    TEXT_COPY(ret->full, strsep(&rest, " ") ?: "");
    return address;
}
