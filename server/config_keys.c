#include "server/config_keys.h"

#include "common/clock.h"
#include "e2b-compat/e2b.h"
#include "egress/proxy.h"
#include "engine/disk/pool.h"
#include "engine/volume/volume.h"
#include "server/address.h"
#include "server/config.h"
#include "server/config_check.h"
#include "server/site.h"

#define YEAR_SECONDS (366L * 24 * 3600)

#define FIELD(member) offsetof(struct config, member)
#define NUMBER(key, place, least, most)                                                      \
    {                                                                                        \
        .name = (key), .kind = KIND_NUMBER, .offset = (place), .min = (least), .max = (most) \
    }
#define CHOICE(key, place, names)                                                 \
    {                                                                             \
        .name = (key), .kind = KIND_CHOICE, .offset = (place), .choices = (names) \
    }
#define CHECKED(key, type, place, function)                                        \
    {                                                                              \
        .name = (key), .kind = KIND_##type, .offset = (place), .check = (function) \
    }
#define PLAIN(key, type, place) CHECKED(key, type, place, NULL)

static const char *const runtime_names[] = {"auto", "container", "firecracker", NULL};
static const char *const stop_names[] = {"keep", "suspend", NULL};
static const char *const sharing_names[] = {"none", "trust", "all", NULL};
static const char *const role_names[] = {"node", "api", NULL};
static const char *const verdict_names[] = {"allow", "deny", NULL};

static int check_listen(const char *text, struct error *err)
{
    return address_parse(text, &(struct address){0}, err);
}

static int check_public_url(const char *text, struct error *err)
{
    return site_parse(text, &(struct site){0}, err);
}

static int check_target(const char *text, struct error *err)
{
    struct target target = {0};
    int r = target_parse(text, &target, err);
    target_done(&target);
    return r;
}

static int check_dns_server(const char *text, struct error *err)
{
    struct endpoint server;
    if (endpoint_parse(text, 53, &server, NULL) < 0 || server.address == 0)
        return error_say(err, EINVAL, "'%s' is not an IPv4 address, with a port if wanted", text);
    return 0;
}

static int check_proxy(const char *text, struct error *err)
{
    CLEANUP(proxy_free) struct proxy *proxy = NULL;
    return proxy_parse_url(text, &proxy, err);
}

static int check_time(const char *text, struct error *err)
{
    if (rfc3339_parse(text, &(int64_t){0}) < 0)
        return error_say(err, EINVAL, "'%s' is not a time such as 2030-01-31T12:00:00Z", text);
    return 0;
}

const struct config_key config_keys[] = {
    CHECKED("listen", TEXT, FIELD(listen), check_listen),
    CHECKED("public_url", TEXT, FIELD(public_url), check_public_url),
    PLAIN("behind_proxy", FLAG, FIELD(behind_proxy)),
    PLAIN("data_dir", PATH, FIELD(engine.data_dir)),
    PLAIN("cache_dir", PATH, FIELD(engine.cache_dir)),
    CHOICE("runtime", FIELD(runtime), runtime_names),
    CHOICE("log_level", FIELD(log_level), log_level_names),
    CHOICE("log_format", FIELD(log_format), log_format_names),
    PLAIN("log_requests", FLAG, FIELD(log_requests)),

    PLAIN("tls.certificate", PATH, FIELD(tls_certificate)),
    PLAIN("tls.key", PATH, FIELD(tls_key)),
    CHECKED("ports.mask_request_host", TEXT, FIELD(host_mask), e2b_check_host_mask),

    PLAIN("native.strict_runtime", FLAG, FIELD(native.strict_runtime)),
    PLAIN("native.login_email", TEXT, FIELD(native.login_email)),
    PLAIN("native.login_password", TEXT, FIELD(engine.login_password)),

    NUMBER("sandbox.cpus", FIELD(engine.defaults.cpus), 1, 1024),
    NUMBER("sandbox.memory_mib", FIELD(engine.defaults.memory_mib), 64, 16 << 20),
    NUMBER("sandbox.disk_mib", FIELD(engine.defaults.disk_mib), 64, 4 << 20),
    NUMBER("sandbox.processes", FIELD(engine.defaults.processes), 16, 4 << 20),
    NUMBER("sandbox.max_lifetime_seconds", FIELD(engine.max_lifetime_seconds), 1, 10 * YEAR_SECONDS),

    PLAIN("firecracker.directory", PATH, FIELD(firecracker.directory)),
    PLAIN("firecracker.kernel", PATH, FIELD(firecracker.kernel)),
    PLAIN("firecracker.initrd", PATH, FIELD(firecracker.initrd)),
    NUMBER("firecracker.boot_timeout_seconds", FIELD(firecracker.boot_timeout_seconds), 1, 3600),
    NUMBER("firecracker.disk_mib_per_second", FIELD(firecracker.disk_mib_per_second), 0, 1 << 20),
    NUMBER("firecracker.disk_operations_per_second", FIELD(firecracker.disk_operations_per_second), 0, INT32_MAX),
    NUMBER("firecracker.network_mib_per_second", FIELD(firecracker.network_mib_per_second), 0, 1 << 20),

    PLAIN("snapshots.criu", PROGRAM, FIELD(engine.snapshots.tool)),
    NUMBER("snapshots.suspend_after_seconds", FIELD(engine.snapshots.suspend_after_seconds), 0, YEAR_SECONDS),
    NUMBER("snapshots.keep_local_seconds", FIELD(engine.snapshots.keep_local_seconds), 0, YEAR_SECONDS),
    NUMBER("snapshots.disk_interval_seconds", FIELD(engine.snapshots.disk_interval_seconds), 0, YEAR_SECONDS),
    NUMBER("snapshots.disk_keep", FIELD(engine.snapshots.disk_keep), 1, 1000),
    NUMBER("snapshots.full_interval_seconds", FIELD(engine.snapshots.full_interval_seconds), 0, YEAR_SECONDS),
    NUMBER("snapshots.full_keep", FIELD(engine.snapshots.full_keep), 1, 1000),

    NUMBER("audit.retention_days", FIELD(engine.audit.retention_days), 0, 36600),
    NUMBER("audit.max_records", FIELD(engine.audit.max_records), 1, INT32_MAX),
    NUMBER("events.retention_days", FIELD(engine.events.retention_days), 1, 365),
    NUMBER("events.max_records", FIELD(engine.events.max_records), 1, 1000000),

    NUMBER("warm.min", FIELD(engine.warm.min), 0, 10000),
    NUMBER("warm.max", FIELD(engine.warm.max), 0, 10000),
    NUMBER("warm.idle_seconds", FIELD(engine.warm.idle_seconds), 1, YEAR_SECONDS),
    NUMBER("warm.max_memory_mib", FIELD(engine.warm.max_memory_mib), 1, INT32_MAX),

    NUMBER("templates.builds_at_once", FIELD(engine.builds.at_once), 1, 64),
    NUMBER("templates.build_timeout_seconds", FIELD(engine.builds.timeout_seconds), 1, YEAR_SECONDS),
    NUMBER("templates.cache_seconds", FIELD(engine.builds.cache_seconds), 0, YEAR_SECONDS),
    NUMBER("templates.max_upload_mib", FIELD(engine.builds.max_upload_mib), 1, INT32_MAX),
    PLAIN("templates.keep_env", FLAG, FIELD(engine.builds.keep_variables)),
    PLAIN("templates.aliases.*", LIST, IN_SECTION),

    PLAIN("storage.directory", PATH, FIELD(engine.storage.directory)),
    PLAIN("storage.key_file", PATH, FIELD(engine.storage.key_file)),
    PLAIN("storage.s3.endpoint", TEXT, FIELD(engine.storage.endpoint)),
    PLAIN("storage.s3.bucket", TEXT, FIELD(engine.storage.bucket)),
    PLAIN("storage.s3.region", TEXT, FIELD(engine.storage.region)),
    PLAIN("storage.s3.prefix", TEXT, FIELD(engine.storage.prefix)),
    PLAIN("storage.s3.access_key_id", TEXT, FIELD(engine.storage.access_key_id)),
    PLAIN("storage.s3.secret_access_key", TEXT, FIELD(engine.storage.secret_access_key)),

    NUMBER("volumes.size_mib", FIELD(engine.volume_mib), VOLUME_MIN_MIB, 1 << 23),

    NUMBER("host.max_sandboxes", FIELD(engine.max_sandboxes), 1, 1000000),
    NUMBER("host.max_pool_mib", FIELD(engine.max_pool_mib), POOL_MIN_MIB, INT32_MAX),
    NUMBER("host.memory_reserve_mib", FIELD(engine.memory_reserve_mib), 0, INT32_MAX),
    NUMBER("host.memory_overcommit", FIELD(engine.memory_overcommit), 1, 1024),
    NUMBER("host.queue_seconds", FIELD(engine.queue_seconds), 0, 50),
    CHOICE("host.on_stop", FIELD(on_stop), stop_names),

    PLAIN("cluster.database", TEXT, FIELD(engine.cluster.database)),
    PLAIN("cluster.key_file", PATH, FIELD(engine.cluster.key_file)),
    CHOICE("cluster.role", FIELD(engine.cluster.role), role_names),
    PLAIN("cluster.name", TEXT, FIELD(engine.cluster.name)),
    CHECKED("cluster.listen", TEXT, FIELD(engine.cluster.listen), check_listen),
    CHECKED("cluster.advertise", TEXT, FIELD(engine.cluster.advertise), config_check_advertised),
    NUMBER("cluster.lease_seconds", FIELD(engine.cluster.lease_seconds), 4, 86400),
    NUMBER("cluster.connections", FIELD(engine.cluster.connections), 2, 256),
    PLAIN("cluster.cpu_class", TEXT, FIELD(engine.cluster.cpu_class)),
    NUMBER("cluster.volume_backup_seconds", FIELD(engine.cluster.volume_backup_seconds), 1, YEAR_SECONDS),
    PLAIN("network.profile", TEXT, IN_SECTION),
    PLAIN("network.templates.*", TEXT, IN_SECTION),
    CHOICE("network.profiles.*.default", IN_SECTION, verdict_names),
    PLAIN("network.profiles.*.include", LIST, IN_SECTION),
    CHECKED("network.profiles.*.allow", LIST, IN_SECTION, check_target),
    CHECKED("network.profiles.*.deny", LIST, IN_SECTION, check_target),
    CHECKED("network.deny", LIST, IN_SECTION, check_target),
    CHECKED("network.open", LIST, IN_SECTION, check_target),
    CHECKED("network.dns_servers", LIST, IN_SECTION, check_dns_server),
    CHECKED("network.proxy", TEXT, IN_SECTION, check_proxy),
    CHECKED("network.no_proxy", LIST, IN_SECTION, check_target),
    PLAIN("network.proxy_resolves", FLAG, IN_SECTION),
    PLAIN("network.ca_file", PATH, IN_SECTION),
    CHOICE("network.share_host_settings", FIELD(engine.sharing), sharing_names),
    NUMBER("network.max_flows", IN_SECTION, 1, 1000000),
    NUMBER("network.flows_per_second", IN_SECTION, 1, 1000000),
    NUMBER("network.max_mib_per_second", IN_SECTION, 1, 2047),

    NUMBER("images.max_mib", IN_SECTION, 1, INT32_MAX),
    NUMBER("images.max_entries", IN_SECTION, 1, INT32_MAX),
    PLAIN("images.registries.@.username", TEXT, IN_SECTION),
    PLAIN("images.registries.@.password", TEXT, IN_SECTION),
    PLAIN("images.registries.@.mirrors", LIST, IN_SECTION),
    PLAIN("images.registries.@.ca_file", PATH, IN_SECTION),
    PLAIN("images.registries.@.plain_http", FLAG, IN_SECTION),

    PLAIN("secrets.key_file", PATH, IN_SECTION),
    NUMBER("secrets.cache_seconds", IN_SECTION, 0, 86400),
    PLAIN("secrets.allow_sources", LIST, IN_SECTION),
    PLAIN("secrets.vault.address", TEXT, IN_SECTION),
    PLAIN("secrets.vault.token_file", PATH, IN_SECTION),
    PLAIN("secrets.vault.namespace", TEXT, IN_SECTION),
    PLAIN("secrets.vault.ca_file", PATH, IN_SECTION),
    PLAIN("secrets.aws.region", TEXT, IN_SECTION),
    PLAIN("secrets.aws.endpoint", TEXT, IN_SECTION),
    PLAIN("secrets.aws.access_key_id", TEXT, IN_SECTION),
    PLAIN("secrets.aws.secret_access_key", TEXT, IN_SECTION),
    PLAIN("secrets.defined.*.source", TEXT, IN_SECTION),
    PLAIN("secrets.defined.*.tenant", TEXT, IN_SECTION),
    CHECKED("secrets.defined.*.hosts", LIST, IN_SECTION, check_target),
    CHECKED("secrets.defined.*.expires_at", TEXT, IN_SECTION, check_time),
    NUMBER("secrets.defined.*.rate_per_minute", IN_SECTION, 1, 100000000),
    {0},
};
