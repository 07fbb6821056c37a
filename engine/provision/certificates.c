/* Certificates are compared as text: OpenSSL would take longer to parse a stock bundle than the server takes to
 * start. */
#include "engine/provision/certificates.h"

#include <glob.h>

#include "common/authority.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define LINE_WIDTH 64
#define BLANKS " \t\r\n"

/* Debian and Alpine keep the stock certificates as files. The others tell only what was added to them. */
#define STOCK "/usr/share/ca-certificates/mozilla/*"
#define ANCHORS "/etc/{pki/ca-trust/source,pki/trust,ca-certificates/trust-source}/anchors/*"
#define BUNDLES "/etc/{ssl/certs/ca-certificates.crt,pki/tls/certs/ca-bundle.crt,ssl/ca-bundle.pem}"

void certificates_add(json_t *set, const char *pem, const json_t *except)
{
    cleanup_buf struct buf body = {0};
    for (const char *next; (next = strstr(pem, BEGIN)); pem = next) {
        buf_clear(&body);
        for (next += strlen(BEGIN); *next && *next != '-'; next += strspn(next, BLANKS)) {
            size_t size = strcspn(next, BLANKS "-");
            buf_append(&body, next, size);
            next += size;
        }
        if (startswith(next, END) && !json_object_get(except, buf_string(&body)))
            json_object_set(set, buf_string(&body), json_true());
    }
}

static void add_file(json_t *set, const char *path, const json_t *except)
{
    cleanup_free char *pem = NULL;
    if (file_read(AT_FDCWD, path, &pem, NULL) >= 0)
        certificates_add(set, pem, except);
}

static void add_files(json_t *set, const char *root, const char *pattern, const json_t *except)
{
    cleanup_free char *rooted = xasprintf("%s%s", root, pattern);
    glob_t found = {0};
    if (glob(rooted, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            add_file(set, found.gl_pathv[i], except);
    globfree(&found);
}

static bool is_certificate(const char *body)
{
    cleanup_buf struct buf der = {0};
    if (base64_decode(&der, body, strlen(body)) < 0)
        return false;
    const unsigned char *start = (const unsigned char *)buf_data(&der), *end = start;
    CLEANUP(X509_free) X509 *certificate = d2i_X509(NULL, &end, (long)der.size);
    return certificate && end == start + der.size;
}

void certificates_add_local(json_t *set, const char *root)
{
    cleanup_json json_t *stock = json_object(), *local = json_object();
    add_files(stock, root, STOCK, NULL);
    add_files(local, root, ANCHORS, NULL);
    if (json_object_size(stock) > 0)
        add_files(local, root, BUNDLES, stock);
    else
        add_files(stock, root, BUNDLES, NULL);
    const char *chosen = getenv("SSL_CERT_FILE");
    if (chosen)
        add_file(local, chosen, stock);

    /* One damaged entry makes some clients refuse their whole bundle. */
    for (void *entry = json_object_iter(local); entry; entry = json_object_iter_next(local, entry)) {
        if (is_certificate(json_object_iter_key(entry)))
            json_object_set(set, json_object_iter_key(entry), json_true());
        else
            log_warn("one of this host's CA certificates is damaged, so sandboxes do not get it");
    }
}

void certificates_write(const json_t *set, struct buf *pem)
{
    const char *body;
    const json_t *unused;
    json_object_foreach((json_t *)set, body, unused) {
        buf_puts(pem, BEGIN "\n");
        for (size_t at = 0, size = strlen(body); at < size; at += LINE_WIDTH)
            buf_printf(pem, "%.*s\n", LINE_WIDTH, body + at);
        buf_puts(pem, END "\n");
    }
}
