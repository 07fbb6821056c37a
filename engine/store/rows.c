/* Writes records as rows, and reads them back, by the columns that tables.c lists. */
#include <pthread.h>

#include "common/clock.h"
#include "engine/store/columns.h"

static const char *const kinds[] = {
    [SNAPSHOT_PASSING] = "passing",   [SNAPSHOT_AUTOMATIC] = "automatic",   [SNAPSHOT_RESTING] = "resting",
    [SNAPSHOT_TEMPLATE] = "template", [SNAPSHOT_CHECKPOINT] = "checkpoint", [SNAPSHOT_LAYER] = "layer",
};

static pthread_mutex_t composing = PTHREAD_MUTEX_INITIALIZER; /* Guards the statements that are kept. */

const char *snapshot_kind_name(enum snapshot_kind kind)
{
    return kinds[kind];
}

static char *compose_save(const struct table *table)
{
    cleanup_buf struct buf names = {0}, values = {0}, updates = {0};
    int number = 1;
    for (const struct column *column = table->columns; column->name; column++) {
        buf_printf(&names, ", %s", column->name);
        buf_printf(&values, ", $%d", ++number);
        if (!streq(column->name, "id"))
            buf_printf(&updates, ", %s = $%d", column->name, number);
    }
    return xasprintf(
        "INSERT INTO %s (updated_at%s) VALUES ($1%s) ON CONFLICT (id) DO UPDATE SET updated_at = $1%s WHERE %s",
        table->name, buf_string(&names), buf_string(&values), buf_string(&updates), table->guard);
}

static void bind_field(struct db *db, struct db_rows *rows, int number, enum type type, const void *field)
{
    cleanup_buf struct buf json = {0};
    switch (type) {
    case TYPE_ARRAY:
        db_bind_text(db, rows, number, field);
        break;
    case TYPE_STRING:
        db_bind_text(db, rows, number, *(char *const *)field);
        break;
    case TYPE_INT:
        db_bind_int(db, rows, number, *(const int64_t *)field);
        break;
    case TYPE_BOOL:
        db_bind_int(db, rows, number, *(const bool *)field);
        break;
    case TYPE_JSON:
    case TYPE_JSON_OR_NULL:
        json_write(&json, *(json_t *const *)field);
        db_bind_text(db, rows, number, json.size > 0 ? buf_string(&json) : NULL);
        break;
    case TYPE_STATE:
        db_bind_text(db, rows, number, state_name(*(const enum sandbox_state *)field));
        break;
    case TYPE_KIND:
        db_bind_text(db, rows, number, kinds[*(const enum snapshot_kind *)field]);
        break;
    }
}

int table_save(struct db *db, struct table *table, const void *record)
{
    pthread_mutex_lock(&composing);
    if (!table->save)
        table->save = compose_save(table);
    pthread_mutex_unlock(&composing);
    struct db_rows *rows = db_prepare(db, table->save);
    int number = 1;
    db_bind_int(db, rows, number, clock_wall());
    for (const struct column *column = table->columns; column->name; column++)
        bind_field(db, rows, ++number, column->type, (const char *)record + column->offset);
    return db_execute(db, rows);
}

static char *compose_select(const struct table *table, const char *condition)
{
    cleanup_buf struct buf names = {0};
    for (const struct column *column = table->columns; column->name; column++)
        buf_printf(&names, "%s%s", names.size > 0 ? ", " : "", column->name);
    return xasprintf("SELECT %s FROM %s WHERE %s", buf_string(&names), table->name, condition);
}

const char *table_select(const struct table *table, const char *condition, char **kept)
{
    pthread_mutex_lock(&composing);
    if (!*kept)
        *kept = compose_select(table, condition);
    pthread_mutex_unlock(&composing);
    return *kept;
}

/* Returns false if the value makes no sense. */
static bool load_field(struct db_rows *rows, int index, const struct column *column, void *field)
{
    const char *text = db_text(rows, index);
    switch (column->type) {
    case TYPE_ARRAY:
        text_copy(field, column->size, text);
        return true;
    case TYPE_STRING:
        *(char **)field = isempty(text) ? NULL : xstrdup(text);
        return true;
    case TYPE_INT:
        *(int64_t *)field = db_int(rows, index);
        return true;
    case TYPE_BOOL:
        *(bool *)field = db_int(rows, index);
        return true;
    case TYPE_JSON:
    case TYPE_JSON_OR_NULL:
        return (*(json_t **)field = json_loads(text, 0, NULL)) || (column->type == TYPE_JSON_OR_NULL && isempty(text));
    case TYPE_STATE:
        return (*(enum sandbox_state *)field = state_parse(text)) != STATE_INVALID;
    case TYPE_KIND:
        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
            *(enum snapshot_kind *)field = kind;
            if (streq(kinds[kind], text))
                return true;
        }
    }
    return false;
}

void table_load(struct db *db, const struct table *table, struct db_rows *rows, void *ret)
{
    memset(ret, 0, table->record_size);
    for (const struct column *column = table->columns; column->name; column++)
        if (!load_field(rows, (int)(column - table->columns), column, (char *)ret + column->offset))
            db_fail(db, EINVAL, "the database holds a row that cannot be read");
}

void *table_load_all(struct db *db, const struct table *table, struct db_rows *rows, size_t *ret_count)
{
    struct buf records = {0};
    for (*ret_count = 0; db_next(db, rows); ++*ret_count) {
        table_load(db, table, rows, buf_reserve(&records, table->record_size));
        records.size += table->record_size;
    }
    return records.memory;
}
