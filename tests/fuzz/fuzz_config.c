/* The settings' file, and what is made of its public URL and its network section. A refusal names the file, and every
 * number that gets through is within its key's range. */
#include "egress/settings.h"
#include "fuzz.h"
#include "server/config_keys.h"
#include "server/site.h"

static void check_ranges(const struct config *config)
{
    struct config defaults;
    config_init(&defaults);
    for (const struct config_key *key = config_keys; key->name; key++) {
        if (key->kind != KIND_NUMBER || key->offset == IN_SECTION)
            continue;
        int64_t number = *(const int64_t *)((const char *)config + key->offset);
        check((number >= key->min && number <= key->max) ||
              number == *(const int64_t *)((const char *)&defaults + key->offset));
    }
}

static bool run(struct input input)
{
    cleanup_free char *path = fuzz_file("a.yaml", input);
    __attribute__((cleanup(config_done))) struct config config;
    struct error err;
    config_init(&config);
    if (config_load(&config, path, &err) < 0) {
        check(err.code == EINVAL && startswith(err.message, path));
        return false;
    }
    check_ranges(&config);
    CLEANUP(settings_free) struct settings *settings = NULL;
    return site_from_config(&config, &(struct site){0}, &err) >= 0 &&
           settings_parse(config.engine.network, &settings, &err) >= 0;
}

static const struct input seeds[] = {
    SEED("listen: '[::1]:80'\npublic_url: https://a.example:1/\nbehind_proxy: true\ndata_dir: d\n---\n"
         "sandbox: {cpus: 3}\nruntime: auto\nports.mask_request_host: h:${PORT}\n"),
    SEED("network:\n  proxy: socks5://u:%41@p.example\n  dns_servers: 198.51.100.1\n  profile: a\n  profiles:\n"
         "    a: {include: [b, packages], allow: &x ['*.example:1-2'], default: deny}\n    b: {deny: *x}\n"),
    SEED("images:\n  registries:\n    r.example:5000: {mirrors: [m], plain_http: true}\ntemplates: {aliases: {a: b}}\n"
         "secrets:\n  defined:\n    s: {hosts: a.example, expires_at: '2030-01-31T12:00:00.5Z'}\n"),
};

FUZZ_TARGET(config)
