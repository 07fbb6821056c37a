#include "server/config_check.h"

#include <sys/stat.h>

#include "engine/reload.h"
#include "server/certificate.h"
#include "server/host.h"

int config_check_listener(const struct config *config, const struct site *site, struct address *ret, struct error *err)
{
    cleanup_free char *text = site_listener(site, config);
    int r = address_parse(text, ret, err);
    if (r < 0)
        return r;
    const struct runtime *runtime = config->engine.runtime;
    bool shares_kernel = runtime ? !runtime->own_kernel : access("/dev/kvm", F_OK) < 0;
    if (config->runtime == RUNTIME_AUTO && shares_kernel && !address_is_loopback(ret))
        return error_say(err, EPERM,
                         "will not listen on %s: " CONTAINER_CAVEAT ". To accept that, put 'runtime: container' in a "
                         "config file",
                         text);
    return 0;
}

static int check_paths(const struct config *config, struct error *err)
{
    bool vms = config->runtime == RUNTIME_FIRECRACKER;
    const struct {
        const char *key, *path;
        bool is_directory, is_made;
    } paths[] = {
        {"data_dir", config->engine.data_dir, true, true},
        {"cache_dir", config->engine.cache_dir, true, true},
        {"firecracker.directory", vms ? config->firecracker.directory : NULL, true, false},
        {"firecracker.kernel", vms ? config->firecracker.kernel : NULL, false, false},
        {"firecracker.initrd", vms ? config->firecracker.initrd : NULL, false, false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct stat st;
        if (!paths[i].path)
            continue;
        int code = stat(paths[i].path, &st) < 0                   ? errno
                   : S_ISDIR(st.st_mode) == paths[i].is_directory ? 0
                   : paths[i].is_directory                        ? ENOTDIR
                                                                  : EISDIR;
        if (code != 0 && (code != ENOENT || !paths[i].is_made))
            return error_set(err, code, "%s: %s", paths[i].key, paths[i].path);
    }
    return 0;
}

int config_check(const struct config *config, struct error *err)
{
    struct site site;
    struct certificate *certificate = NULL;
    int r = site_from_config(config, &site, err);
    if (r >= 0 && config->tls_certificate)
        r = certificate_load(&site, config->tls_certificate, config->tls_key, &certificate, err);
    certificate_free(certificate);
    if (r >= 0)
        r = config_check_listener(config, &site, &(struct address){0}, err);
    if (r >= 0)
        r = check_paths(config, err);
    return r < 0 ? r : engine_check_options(&config->engine, err);
}
