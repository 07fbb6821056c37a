#include "engine/provision/trust.h"

#include "engine/provision/certificates.h"
#include "engine/provision/files.h"

#define AUTHORITIES GUEST_FILES "authorities.crt"
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define FEDORA_BUNDLE "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
#define FEDORA_ANCHORS "/etc/pki/ca-trust/source/anchors"
#define POLICY "/policies/managed/alcove.json"

/* The variables name BUNDLE, so it is made where it is missing. "base" leaves it out, because that is quicker. */
static const char *const stock_bundles[] = {"/usr/share/alcove/stock-authorities.crt", FEDORA_BUNDLE, NULL};

static void give_system(struct provision *provision, const json_t *certificates)
{
    cleanup_buf struct buf pem = {0};
    certificates_write(certificates, &pem);
    /* The bundles count now, and the anchors once the guest makes its bundle anew. */
    FILES_ADD(provision->files, buf_string(&pem), {.path = AUTHORITIES},
              {.path = BUNDLE, .how = "append", .seeds = stock_bundles},
              {.path = "/usr/local/share/ca-certificates/alcove.crt"},
              {.path = FEDORA_BUNDLE, .how = "append", .needs = FEDORA_BUNDLE},
              {.path = FEDORA_ANCHORS "/alcove.crt", .needs = FEDORA_ANCHORS});
}

/* For clients that bring a list of their own: httpx and uv; requests and pip; Node. */
static void give_variables(struct provision *provision)
{
    json_object_update_new(provision->variables,
                           json_pack("{s:s, s:s, s:s}", "SSL_CERT_FILE", BUNDLE, "REQUESTS_CA_BUNDLE", BUNDLE,
                                     "NODE_EXTRA_CA_CERTS", AUTHORITIES));
    files_keep_variables(provision->files, "alcove", "SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS");
}

static void give_browsers(struct provision *provision, json_t *certificates)
{
    json_t *list = json_array();
    cleanup_json json_t *policy = json_pack("{s:o}", "CACertificates", list);
    for (void *entry = json_object_iter(certificates); entry; entry = json_object_iter_next(certificates, entry))
        json_array_append_new(list, json_string(json_object_iter_key(entry)));
    cleanup_buf struct buf text = {0};
    json_write(&text, policy);
    FILES_ADD(provision->files, buf_string(&text), {.path = "/etc/chromium" POLICY}, {.path = "/etc/opt/chrome" POLICY},
              {.path = "/etc/opt/chrome_for_testing" POLICY});
}

void trust_give(struct provision *provision, json_t *certificates)
{
    give_system(provision, certificates);
    give_variables(provision);
    give_browsers(provision, certificates);
}
