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
    const struct cluster_options *cluster = &config->engine.cluster;
    bool exposed = cluster->role != ROLE_API && (cluster->database || !address_is_loopback(ret));
    if (config->runtime == RUNTIME_AUTO && shares_kernel && exposed)
        return error_say(err, EPERM,
                         "will not listen on %s: " CONTAINER_CAVEAT ". To accept that, put 'runtime: container' in a "
                         "config file",
                         address_is_loopback(ret) ? "a cluster's network" : text);
    return 0;
}

int config_check_cluster(const struct config *config, struct address *ret, struct error *err)
{
    const struct cluster_options *cluster = &config->engine.cluster;
    if (!config->public_url)
        return error_say(err, EINVAL, "a cluster needs 'public_url': that of its load balancer");
    if (cluster->advertise && config_check_advertised(cluster->advertise, err) < 0)
        return error_wrap(err, -EINVAL, ADVERTISE_VARIABLE);
    bool ipv6 = cluster->advertise && strchr(cluster->advertise, ':') != strrchr(cluster->advertise, ':');
    return address_parse(cluster->listen ?: ipv6 ? "[::]:" NODE_PORT : "0.0.0.0:" NODE_PORT, ret, err);
}

int config_check_advertised(const char *text, struct error *err)
{
    cleanup_free char *with_port = xasprintf(strchr(text, ':') && text[0] != '[' ? "[%s]:1" : "%s:1", text);
    struct address address;
    if (address_parse(text, &address, NULL) < 0 && address_parse(with_port, &address, NULL) < 0)
        return error_say(err, EINVAL, "'%.100s' is not an IP address, with a port if wanted", text);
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
    if (r >= 0 && config->engine.cluster.database)
        r = config_check_cluster(config, &(struct address){0}, err);
    return r < 0 ? r : engine_check_options(&config->engine, err);
}
