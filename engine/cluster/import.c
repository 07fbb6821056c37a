/* An import is a node that has left with everything stored: it may come back, and others may take what it has.
 *
 * The data directory stays a single host's until the cluster's id is written there, and until then each attempt starts
 * over. No node joins before the last step, so there is nothing in the database that starting over could destroy. */
#include "engine/cluster/import.h"

#include "common/file.h"
#include "engine/cluster/internal.h"
#include "engine/crash.h"
#include "engine/store/import.h"
#include "engine/store/volumes.h"

struct import {
    struct engine *host;
    struct engine node; /* The same, but on the cluster's database and bucket. */
    struct cluster cluster;
    json_t *resting; /* By sandbox: the id of its snapshot. */
    struct imported counts;
};

static int survey_sandboxes(struct import *import, struct error *err)
{
    const struct engine *host = import->host;
    cleanup_free struct sandbox_record *records = NULL;
    size_t count = 0, awake = 0;
    int r = store_recover(host->store, host->datadir.node, &records, &count, err);
    for (size_t i = 0; i < count; i++) {
        awake += !isempty(records[i].slot);
        json_object_set_new(import->resting, records[i].id, json_string(records[i].snapshot));
        record_done(&records[i]);
    }
    import->counts.sandboxes = count;
    if (r >= 0 && awake > 0)
        return error_say(err, EBUSY,
                         "%zu sandbox%s not suspended: start the server with its old settings, run 'alcove drain', and "
                         "stop it again",
                         awake, awake == 1 ? " is" : "es are");
    return r;
}

static int open_host(struct import *import, struct error *err)
{
    struct engine *host = import->host;
    cleanup_free char *database = datadir_path(&host->datadir, DATA_DATABASE);
    if (access(database, F_OK) < 0)
        return error_say(err, ENOENT, "%s has no data to import", host->datadir.path);
    int r = store_open(database, &host->store, err);
    if (r >= 0)
        r = survey_sandboxes(import, err);
    return r < 0 ? r : engine_open_archive(&host->options, &host->datadir, &host->archive, err);
}

static int open_node(struct import *import, const struct engine_options *options, struct error *err)
{
    struct engine *node = &import->node;
    *node = *import->host;
    node->options = *options;
    node->store = NULL;
    node->archive = NULL;
    node->cluster = &import->cluster;
    int r = engine_open_archive(options, &node->datadir, &node->archive, err);
    if (r >= 0 && (r = archive_probe(node->archive, err)) < 0)
        return error_wrap(err, r, "object storage");
    return r < 0 ? r : store_open_shared(options->cluster.database, 1, &node->store, err);
}

/* Gives a receipt that is good in the cluster's bucket. The pool ends up with the copies that it had. */
static int send_snapshot(struct import *import, struct snapshot *snapshot, char **ret_receipt, struct error *err)
{
    struct engine *host = import->host, *node = &import->node;
    struct stored_snapshot *stored = &snapshot->stored;
    struct snapshot_origin room;
    bool was_local = stored->manifest;
    if (stored->receipt &&
        archive_verify(node->archive, stored->receipt, snapshot_origin(node, snapshot, &room), err) >= 0) {
        *ret_receipt = xstrdup(stored->receipt); /* The host had the same bucket. */
        return depot_publish(node, &stored->record.makeup, err);
    }
    if (!was_local) /* If it cannot grow, the fetch says whether that matters. */
        pool_maintain(&host->pool, MIB(stored->record.makeup.resources.memory_mib), err);
    int r = snapshot_make_ready(host, snapshot, false, err);
    if (r < 0 && stored->receipt)
        return error_advise(err, r, "If the host had other 'storage' settings, name their file with --from");
    if (r >= 0)
        r = snapshot_put(node, snapshot, NULL, ret_receipt, &(struct archive_usage){0}, err);
    if (r < 0 || was_local)
        return r;
    cleanup_free char *directory = pool_snapshot_path(&host->pool, stored->record.id);
    free(TAKE(stored->manifest));
    r = store_set_copies(host->store, stored->record.id, NULL, stored->receipt, err);
    return r < 0 ? r : tree_remove(directory, err);
}

static int import_snapshot(struct import *import, struct snapshot *snapshot, struct error *err)
{
    struct store *store = import->node.store;
    struct snapshot_record *record = &snapshot->stored.record;
    const char *current = json_get_string(import->resting, record->sandbox);
    bool vital = record->kind == SNAPSHOT_TEMPLATE || streq(current, record->id);
    if (record->kind == SNAPSHOT_LAYER && snapshot->stored.manifest) /* Only a cache, which stays on this node. */
        return store_set_copies(store, record->id, snapshot->stored.manifest, NULL, err);

    cleanup_free char *receipt = NULL;
    bool wanted = vital || (current && record->kind != SNAPSHOT_PASSING && record->kind != SNAPSHOT_LAYER);
    int r = wanted ? send_snapshot(import, snapshot, &receipt, err) : 0;
    /* These are not synced, so a power cut may have spoilt one. */
    if (r == -EBADMSG && !vital && record->kind == SNAPSHOT_AUTOMATIC)
        log_warn("leaving an automatic snapshot out: %s", err->message);
    else if (r < 0)
        return r;
    if (!receipt)
        return store_delete_snapshots(store, (char *[]){record->id, NULL}, err);
    import->counts.snapshots++;
    return store_set_copies(store, record->id, snapshot->stored.manifest, receipt, err);
}

static int import_snapshots(struct import *import, struct error *err)
{
    cleanup_free struct stored_snapshot *all = NULL;
    size_t count = 0;
    int r = store_list_snapshots(import->host->store, import->host->datadir.node, &all, &count, err);
    for (size_t i = 0; i < count; i++) {
        struct snapshot *snapshot = snapshot_new(&all[i]);
        if (r >= 0) {
            log_info("snapshot %zu of %zu", i + 1, count);
            r = import_snapshot(import, snapshot, err);
        }
        snapshot_free(snapshot);
    }
    return r;
}

static int import_volumes(struct import *import, struct error *err)
{
    const struct engine *node = &import->node;
    cleanup_free struct volume_record *all = NULL;
    int r = store_list_volumes(node->store, node->datadir.node, &all, &import->counts.volumes, err);
    for (size_t i = 0; r >= 0 && i < import->counts.volumes; i++) {
        log_info("volume %zu of %zu", i + 1, import->counts.volumes);
        r = volume_back_up(node, all[i].id, err);
    }
    return r;
}

static int fill_cluster(struct import *import, const struct engine_options *options, struct error *err)
{
    struct engine *host = import->host, *node = &import->node;
    int r = open_host(import, err);
    if (r >= 0)
        r = engine_open_disks(host, err);
    if (r >= 0)
        r = open_node(import, options, err);
    if (r >= 0)
        r = store_begin_import(node->store, host->store, node->datadir.node, err);
    if (r < 0)
        return r;
    cluster_introduce(node, NODE_LEFT);
    r = commons_share(node->store, &node->datadir, options->cluster.key_file, NULL, &import->cluster.authority, err);
    if (r >= 0)
        r = store_import(node->store, host->store, &import->cluster.self, err);
    if (r >= 0)
        r = import_snapshots(import, err);
    return r < 0 ? r : import_volumes(import, err);
}

static int become_node(struct import *import, struct error *err)
{
    cleanup_free char *path = datadir_path(&import->host->datadir, CLUSTER_ID_FILE), *id = NULL;
    store_close(TAKE(import->host->store)); /* That folds its log into the one file. */
    crash_point("import", 0);
    int r = store_share_setting(import->node.store, "id", id_new((char[ID_SIZE]){0}), false, &id, err);
    return r < 0 ? r : file_replace(path, 0600, id, strlen(id), err);
}

static int finish(const struct datadir *datadir, struct store *store, struct error *err)
{
    cleanup_free char *database = datadir_path(datadir, DATA_DATABASE), *kept = datadir_path(datadir, DATA_IMPORTED);
    crash_point("import", 1);
    int r = access(database, F_OK) == 0 ? file_commit(database, kept, err) : 0;
    if (r >= 0)
        r = store_finish_import(store, datadir->node, err);
    return r == 0 ? error_say(err, EEXIST, "%s is that of a cluster's node already", datadir->path) : r;
}

static int run(struct import *import, const struct engine_options *options, struct error *err)
{
    const struct datadir *datadir = &import->host->datadir;
    int r;
    if (datadir_is_a_nodes(datadir))
        r = store_open_shared(options->cluster.database, 1, &import->node.store, err);
    else if ((r = fill_cluster(import, options, err)) >= 0)
        r = become_node(import, err);
    return r < 0 ? r : finish(datadir, import->node.store, err);
}

int cluster_import(const struct engine_options *options, const struct archive_options *storage, struct imported *ret,
                   struct error *err)
{
    struct engine_options before = *options;
    before.storage = *storage;
    before.cluster = CLUSTER_DEFAULTS;
    cleanup_free struct import *import = xzalloc(sizeof(*import));
    int r = engine_open_idle(&before, &import->host, err);
    if (r < 0)
        return r == -EBUSY ? error_advise(err, r, "Run 'alcove drain', and then stop the server") : r;
    import->resting = json_object();
    r = run(import, options, err);
    *ret = import->counts;
    store_close(import->node.store);
    archive_close(import->node.archive);
    free(import->cluster.authority);
    json_decref(import->resting);
    engine_close(import->host);
    return r;
}
