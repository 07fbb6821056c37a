#include "e2b-compat/signature.h"

#include "common/encoding.h"
#include "engine/id.h"

bool signature_matches(const char *signature, const struct signed_request *request, const char *token)
{
    cleanup_buf struct buf text = {0}, expected = {0};
    buf_printf(&text, "%s:%s:%s:%s", request->path ? request->path : "", request->write ? "write" : "read",
               request->username ? request->username : "", token);
    if (request->expiration)
        buf_printf(&text, ":%s", request->expiration);

    uint8_t sum[SHA256_SIZE];
    sha256(buf_data(&text), text.size, sum);
    buf_puts(&expected, "v1_");
    base64_encode(&expected, sum, sizeof(sum));
    expected.size--; /* Without its padding. */
    return secret_equal(signature, buf_string(&expected));
}
