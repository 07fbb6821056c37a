#include "engine/store/objects.h"

#include "common/clock.h"
#include "engine/store/internal.h"

int store_find_image(struct store *store, const char *digest, char **ret_receipt, struct error *err)
{
    struct db *db = db_begin(store->database, DB_LOOSE);
    cleanup_strv char **receipts =
        db_texts(db, db_query(db, "UPDATE images SET used_at = $1 WHERE digest = $2 RETURNING receipt", "is",
                              clock_wall(), digest));
    *ret_receipt = xstrdup(receipts[0]);
    return db_commit(db, err);
}

int store_add_image(struct store *store, const char *digest, const char *receipt, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_run(db, "INSERT INTO images VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", "ssi", digest, receipt, clock_wall());
    return db_commit(db, err);
}

int store_prune_images(struct store *store, int64_t before, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db,
           "DELETE FROM images WHERE used_at < $1 AND digest NOT IN ("
           "SELECT template_digest FROM snapshots UNION SELECT envd_digest FROM snapshots UNION "
           "SELECT template_digest FROM sandboxes WHERE state <> 'deleted' UNION "
           "SELECT LEFT(value, 64) FROM settings WHERE name LIKE '" BASE_SETTING "%')",
           "i", before);
    return db_commit(db, err);
}

int store_find_backup(struct store *store, const char *volume, struct volume_backup *ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows =
        db_query(db, "SELECT receipt, stamp, taken_at FROM volume_backups WHERE volume = $1", "s", volume);
    for (*ret = (struct volume_backup){0}; db_next(db, rows);) {
        *ret = (struct volume_backup){.receipt = xstrdup(db_text(rows, 0)), .taken_at = db_int(rows, 2)};
        TEXT_COPY(ret->stamp, db_text(rows, 1));
    }
    return db_commit(db, err);
}

int store_put_backup(struct store *store, const char *volume, const struct volume_backup *backup, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_run(db,
           "INSERT INTO volume_backups SELECT id, $1, $2, $3 FROM volumes WHERE id = $4 AND $5 IN ('', node) "
           "FOR SHARE ON CONFLICT (volume) DO UPDATE SET receipt = $1, stamp = $2, taken_at = $3",
           "ssiss", backup->receipt, backup->stamp, backup->taken_at, volume, store->node);
    return db_commit(db, err);
}

int store_list_uploads(struct store *store, const char *node, char ***ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    *ret = db_texts(db, db_query(db,
                                 "SELECT receipt FROM (SELECT receipt FROM snapshots UNION ALL "
                                 "SELECT receipt FROM images UNION ALL SELECT receipt FROM volume_backups) AS stored "
                                 "WHERE receipt::json ->> 'node' = $1",
                                 "s", node));
    return db_commit(db, err);
}
