/* templates/base/build.sh prepares for the files that are sent by default, so that they cost a start little. Other
 * images get the same, only more slowly. */
#include "engine/provision/provision.h"

#include "egress/addresses.h"
#include "engine/provision/apt_config.h"
#include "engine/provision/certificates.h"
#include "engine/provision/files.h"
#include "engine/provision/mirrors.h"
#include "engine/provision/registry.h"
#include "engine/provision/trust.h"

#define APT_PARTS "/etc/apt/apt.conf.d"

static int allow_stock_registries(struct provision *provision, const struct template *base, const char *cache_dir,
                                  struct error *err)
{
    cleanup_free char *urls = NULL;
    int r = template_registries(base, cache_dir, &urls, err);
    struct registry registry;
    for (char *rest = urls, *url; r >= 0 && (url = strsep(&rest, "\n"));)
        if ((r = registry_parse(url, &registry, err)) >= 0)
            registry_allow(&registry, provision->registries);
    return r < 0 ? error_wrap(err, r, "the registries of the template '%s'", base->id) : 0;
}

static void give_apt_settings(struct provision *provision, enum sharing sharing)
{
    /* A host turns these off when its archive is a frozen copy, or its clock is not the archive's. */
    cleanup_json json_t *checks = json_pack("{s:n, s:n}", "acquire::check-valid-until", "acquire::check-date");
    if (sharing >= SHARE_TRUST)
        apt_config_read(checks);

    cleanup_buf struct buf text = {0};
    /* An SRV record would lead apt to another name than the one that a policy allows. */
    buf_puts(&text, "acquire::enablesrvrecords \"false\";\n");
    const char *name;
    const json_t *value;
    json_object_foreach(checks, name, value) {
        if (apt_config_is_off(json_string_value(value)))
            buf_printf(&text, "%s \"false\";\n", name);
    }
    FILES_ADD(provision->files, buf_string(&text), {.path = APT_PARTS "/50alcove", .needs = APT_PARTS});
}

int provision_open(struct provision *provision, enum sharing sharing, const struct template *base,
                   const char *cache_dir, const char *authority, struct error *err)
{
    *provision = (struct provision){json_array(), json_object(), json_array(), ""};
    FILES_ADD(provision->files, "nameserver " GATEWAY_ADDRESS_TEXT "\n",
              {.path = "/etc/resolv.conf", .how = "replace"});

    cleanup_json json_t *certificates = json_object();
    certificates_add(certificates, authority, NULL);
    if (sharing >= SHARE_TRUST)
        certificates_add_local(certificates, "");
    trust_give(provision, certificates);

    give_apt_settings(provision, sharing);
    if (sharing == SHARE_ALL)
        mirrors_give(provision);
    cleanup_buf struct buf text = {0};
    json_write(&text, provision->files);
    digest_of(buf_data(&text), text.size, provision->digest);
    return allow_stock_registries(provision, base, cache_dir, err);
}

void provision_close(struct provision *provision)
{
    json_decref(TAKE(provision->files));
    json_decref(TAKE(provision->variables));
    json_decref(TAKE(provision->registries));
}
