/* A node's start and its end. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/fence.h"
#include "engine/cluster/internal.h"
#include "engine/store/changes.h"
#include "engine/store/import.h"
#include "engine/store/objects.h"
#include "engine/store/places.h"

#define RETRY_INTERVAL SECONDS(1)
#define COMPLAIN_EVERY 30
#define PROVEN_STORAGE DATA_CLUSTER "/storage" /* A digest of the settings that check_storage() has passed. */

bool engine_in_cluster(const struct engine *engine)
{
    return engine->cluster;
}

/* One host would ignore each of these. */
static bool is_meant(const struct cluster_options *cluster)
{
    const struct cluster_options usual = CLUSTER_DEFAULTS;
    return cluster->key_file || cluster->role != usual.role || cluster->name || cluster->listen || cluster->advertise ||
           cluster->cpu_class || cluster->lease_seconds != usual.lease_seconds ||
           cluster->connections != usual.connections || cluster->volume_backup_seconds != usual.volume_backup_seconds;
}

int cluster_check_options(const struct engine_options *options, struct error *err)
{
    const struct cluster_options *cluster = &options->cluster;
    if (!cluster->database)
        return is_meant(cluster) ? error_say(err, EINVAL, "a cluster needs 'cluster.database', or " DATABASE_VARIABLE)
                                 : 0;
    if (store_check_url(cluster->database, err) < 0)
        return error_wrap(err, -EINVAL, "cluster.database");
    if (!cluster->key_file)
        return error_say(err, EINVAL,
                         "a cluster needs 'cluster.key_file', the same on every node: openssl rand -hex 32 > FILE");
    if (cluster->role != ROLE_API && isempty(options->storage.bucket))
        return error_say(err, EINVAL, "a cluster needs 'storage.s3'");
    if (strlen(cluster->name ?: "") >= NODE_NAME_SIZE ||
        strlen(cluster->cpu_class ?: "") >= sizeof(((struct node_record *)0)->cpu_class))
        return error_say(err, EINVAL, "'cluster.name' or 'cluster.cpu_class' is too long");
    int r = cipher_read_key(cluster->key_file, CLUSTER_KEY_DOMAIN, &(struct cipher_key){0}, err);
    return r < 0 ? error_wrap(err, r, "cluster.key_file") : 0;
}

bool datadir_is_a_nodes(const struct datadir *datadir)
{
    return faccessat(datadir->lock, CLUSTER_ID_FILE, F_OK, 0) == 0;
}

int cluster_check_datadir(const struct engine *engine, struct error *err)
{
    const struct datadir *datadir = &engine->datadir;
    bool wanted = engine->options.cluster.database;
    if (!wanted && datadir_is_a_nodes(datadir))
        return error_say(err, EINVAL, "%s is that of a cluster's node: set 'cluster.database', or use another",
                         datadir->path);
    if (wanted && !datadir_is_a_nodes(datadir) && faccessat(datadir->lock, DATA_DATABASE, F_OK, 0) == 0)
        return error_say(err, EINVAL,
                         "%s holds a single host's data: move that into the cluster with 'alcove cluster import', or "
                         "use another data directory",
                         datadir->path);
    return cluster_check_options(&engine->options, err);
}

/* Whatever supervises the node would only start it again. */
static int persist(int (*step)(struct engine *, struct error *), struct engine *engine, struct error *err)
{
    for (int attempt = 0;; attempt++, clock_sleep(RETRY_INTERVAL)) {
        int r = step(engine, err);
        if (r != -EAGAIN)
            return r;
        if (attempt % COMPLAIN_EVERY == 0)
            log_warn("waiting to join the cluster: %s", err->message);
    }
}

/* A database that knew nothing of this node's sandboxes would have them all removed. */
static int check_identity(const struct engine *engine, struct error *err)
{
    cleanup_free char *path = datadir_path(&engine->datadir, CLUSTER_ID_FILE), *known = NULL, *id = NULL;
    int r = file_read(AT_FDCWD, path, &known, err);
    if (r >= 0 || r == -ENOENT)
        r = store_share_setting(engine->store, "id", known ? NULL : id_new((char[ID_SIZE]){0}), false, &id, err);
    if (r >= 0 && known && !streq(known, id))
        return error_say(err, EINVAL,
                         "%s belongs to another cluster than the one in that database: mend 'cluster.database', or "
                         "remove the node's data with 'alcove reset'",
                         engine->datadir.path);
    if (r >= 0)
        r = commons_share(engine->store, &engine->datadir, engine->options.cluster.key_file,
                          engine->options.initial_key, &engine->cluster->authority, err);
    return r < 0 || known ? r : file_replace(path, 0600, id, strlen(id), err);
}

static int await_import(struct store *store, struct error *err)
{
    cleanup_free char *importer = NULL;
    int r = store_share_setting(store, IMPORT_SETTING, NULL, false, &importer, err);
    return importer ? error_say(err, EAGAIN, "'alcove cluster import' has not finished: if it failed, run it again")
                    : r;
}

/* The version comes first, so that whatever is loaded from here on is no older. */
static int connect_store(struct engine *engine, struct error *err)
{
    const struct cluster_options *options = &engine->options.cluster;
    cleanup_free struct shared_change *changes = NULL;
    size_t count = 0;
    int r = engine->store ? 0 : store_open_shared(options->database, (size_t)options->connections, &engine->store, err);
    if (r >= 0)
        r = await_import(engine->store, err);
    if (r >= 0)
        r = store_list_changes(engine->store, 0, &changes, &count, err);
    for (size_t i = 0; i < count; i++)
        engine->cluster->version = MAX(engine->cluster->version, changes[i].version);
    return r < 0 ? r : check_identity(engine, err);
}

/* Its value is "DIGEST TIME REGISTRIES". */
static int offer_base(struct engine *engine, const char *setting, char **ret, struct error *err)
{
    const char *cache = engine->options.cache_dir;
    struct template own;
    cleanup_free char *registries = NULL;
    int r = template_open_base(&own, cache, err);
    if (r >= 0)
        r = template_registries(&own, cache, &registries, err);
    if (r < 0)
        return r;
    log_progress("uploading the template '%s'; this happens once per cluster", own.id);
    cleanup_free char *value = xasprintf("%s %" PRId64 " %s", own.digest, own.built_at, registries);
    r = depot_publish_template(engine, own.digest, err);
    return r < 0 ? r : store_share_setting(engine->store, setting, value, false, ret, err);
}

/* What a node saved in another bucket, no other could wake. Settings that have passed once are not tried again, so
 * that a restart need not wait for S3. */
static int check_storage(const struct engine *engine, struct error *err)
{
    const struct archive_options *s3 = &engine->options.storage;
    cleanup_free char *path = datadir_path(&engine->datadir, PROVEN_STORAGE), *proven = NULL, *receipt = NULL;
    cleanup_free char *settings =
        xasprintf("%s\n%s\n%s\n%s\n%s\n%s\n%s", s3->endpoint ?: "", s3->bucket, s3->region ?: "", s3->prefix ?: "",
                  s3->access_key_id ?: "", s3->secret_access_key ?: "", s3->key_file ?: "");
    char digest[DIGEST_SIZE];
    digest_of(settings, strlen(settings), digest);
    if (file_read(AT_FDCWD, path, &proven, err) >= 0 && streq(proven, digest))
        return 0;
    int r = store_find_image(engine->store, engine->base.digest, &receipt, err);
    if (r < 0 || !receipt)
        return r;
    r = archive_verify(engine->archive, receipt, NULL, err);
    if (r == -EBADMSG || r == -ENXIO || r == -EACCES || r == -EKEYREJECTED)
        return error_wrap(err, r, "'storage' must be the same on every node, and this one cannot read the cluster's");
    return r < 0 ? error_wrap(err, -EAGAIN, "object storage") : file_replace(path, 0600, digest, strlen(digest), err);
}

/* No two builds of it are the same, so the first node's is everybody's. */
static int share_base(struct engine *engine, struct error *err)
{
    cleanup_free char *setting = xasprintf(BASE_SETTING "%s", template_base_key((char[DIGEST_SIZE]){0})), *value = NULL;
    int r = store_share_setting(engine->store, setting, NULL, false, &value, err);
    if (r >= 0 && !value)
        r = runs_sandboxes(engine) ? offer_base(engine, setting, &value, err)
                                   : error_say(err, EAGAIN, "no node of this release has run sandboxes yet");
    if (r < 0)
        return r;
    char *rest = value;
    engine->base = (struct template){.id = TEMPLATE_BASE};
    TEXT_COPY(engine->base.digest, strsep(&rest, " "));
    parse_int(strsep(&rest, " "), 0, INT64_MAX, &engine->base.built_at);
    if (!runs_sandboxes(engine))
        return 0;
    r = check_storage(engine, err);
    if (r >= 0)
        r = template_keep_registries(&engine->base, engine->options.cache_dir, rest ?: "", err);
    return r < 0 ? r : depot_fetch_template(engine, engine->base.digest, err);
}

int cluster_connect(struct engine *engine, struct error *err)
{
    struct cluster *cluster = engine->cluster = xzalloc(sizeof(*cluster));
    *cluster = (struct cluster){
        .engine = engine,
        .whereabouts = json_object(),
        .homes = json_object(),
        .pins = json_object(),
        .leaving = json_object(),
        .listings = json_object(),
    };
    cleanup_free char *scratch = datadir_path(&engine->datadir, DATA_CLUSTER_SCRATCH);
    int r = tree_remove(scratch, err);
    if (r >= 0)
        r = persist(connect_store, engine, err);
    return r < 0 ? r : persist(share_base, engine, err);
}

/* Saved memory goes on only where the CPU has every feature that its programs have found. */
static void classify_cpu(char *class, size_t size)
{
    cleanup_file FILE *file = fopen("/proc/cpuinfo", "re");
    cleanup_free char *line = NULL;
    size_t room = 0;
    while (file && getline(&line, &room, file) > 0 && !startswith(line, "flags") && !startswith(line, "Features"))
        continue;
    snprintf(class, size, "%.12s", digest_of(line ?: "", strlen(line ?: ""), (char[DIGEST_SIZE]){0}));
}

/* An address may come with a port, and one of IPv6 may lack its brackets. */
static void choose_address(const struct engine *engine, char *address, size_t size)
{
    const struct cluster_options *options = &engine->options.cluster;
    char own[64];
    store_local_address(engine->store, own, sizeof(own));
    const char *host = options->advertise ?: own, *first = strchr(host, ':'), *last = strrchr(host, ':');
    bool bare_ipv6 = first != last && host[0] != '[', has_port = last && !bare_ipv6 && !strchr(last, ']');
    cleanup_free char *text =
        has_port ? xstrdup(host) : xasprintf(bare_ipv6 ? "[%s]:%u" : "%s:%u", host, options->port);
    text_copy(address, size, text);
}

void cluster_introduce(struct engine *engine, const char *state)
{
    const struct cluster_options *options = &engine->options.cluster;
    struct node_record *self = &engine->cluster->self;
    struct utsname host;
    uname(&host);
    *self = (struct node_record){.lease = SECONDS(options->lease_seconds), .joined_at = clock_wall()};
    TEXT_COPY(self->state, state);
    TEXT_COPY(self->id, engine->datadir.node);
    TEXT_COPY(self->name, options->name ?: host.nodename);
    TEXT_COPY(self->runtime, runs_sandboxes(engine) ? engine->runtime->name : "");
    TEXT_COPY(self->architecture, host.machine);
    choose_address(engine, self->address, sizeof(self->address));
    if (options->cpu_class)
        TEXT_COPY(self->cpu_class, options->cpu_class);
    else if (engine->no_memory.code != 0)
        TEXT_COPY(self->cpu_class, "no-memory");
    else
        classify_cpu(self->cpu_class, sizeof(self->cpu_class));
}

int cluster_join(struct engine *engine, struct error *err)
{
    cluster_introduce(engine, NODE_STARTING);
    return persist(lease_take, engine, err);
}

static bool has_slot(const struct engine *engine, const char *slot)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (slot ? streq(sandbox->record.slot, slot) : !isempty(sandbox->record.slot))
            return true;
    return false;
}

int cluster_recover(struct engine *engine, struct error *err)
{
    cleanup_strv char **slots = NULL, **homes = NULL;
    int r = sync_load_templates(engine, err);
    if (r >= 0)
        r = store_list_homes(engine->store, &homes, err);
    if (r >= 0 && runs_sandboxes(engine))
        r = engine->runtime->list(&slots, err);
    if (r < 0)
        return r;
    for (char **home = homes; *home; home++)
        json_object_set_new(engine->cluster->homes, *home, json_false());
    for (char **slot = slots; slot && *slot; slot++)
        if (!has_slot(engine, *slot))
            engine->runtime->doom(engine->datadir.server, *slot);
    lease_free_guests(engine->cluster->lease);
    return 0;
}

int cluster_begin(struct engine *engine, struct error *err)
{
    struct cluster *cluster = engine->cluster;
    struct roll roll = {0};
    int r = store_list_nodes(engine->store, &roll, err);
    TEXT_COPY(cluster->self.state, NODE_READY);
    directory_describe_self(cluster);
    directory_replace(cluster, roll);
    if (r < 0)
        return r;
    lease_report(cluster->lease, &cluster->self, true);
    log_info("joined the cluster as '%s', at %s", cluster->self.name, cluster->self.address);
    for (const struct node_record *node = cluster->roll.nodes; node < cluster->roll.nodes + cluster->roll.count; node++)
        if (!node_is_gone(node) && !streq(node->id, cluster->self.id) && streq(node->name, cluster->self.name))
            log_warn("the node at %s is named '%s' too: give each its own 'cluster.name'", node->address, node->name);
    return 0;
}

/* A node that is only restarting keeps what it has for as long as its lease lasts. One that never became ready has not
 * seen what that is. */
void cluster_close(struct engine *engine)
{
    struct cluster *cluster = TAKE(engine->cluster);
    if (!cluster)
        return;
    bool guests = node_is(&cluster->self, NODE_STARTING) || has_slot(engine, NULL);
    bool drained = engine->drain.on && engine->drain.pending == 0 && !guests;
    if (cluster->lease)
        lease_end(cluster->lease, guests, drained || !runs_sandboxes(engine));
    free(cluster->authority);
    free(cluster->roll.nodes);
    json_decref(cluster->usage);
    json_decref(cluster->whereabouts);
    json_decref(cluster->homes);
    json_decref(cluster->pins);
    json_decref(cluster->leaving);
    json_decref(cluster->listings);
    free(cluster);
}

void cluster_stand_down(const struct datadir *datadir)
{
    cleanup_free char *path = datadir_path(datadir, DATA_CLUSTER_LEASE);
    fence_remove(path);
}

const char *cluster_authority(const struct engine *engine)
{
    return engine->cluster->authority;
}
