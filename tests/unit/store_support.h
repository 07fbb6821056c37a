/* A store of the test's own: a file, or a schema in the PostgreSQL that ALCOVE_TEST_POSTGRES names. */
#pragma once

#include "engine/store/nodes.h"
#include "support.h"

/* The same test, once on each database. */
#define STORE_TEST(suite, name)       \
    static void suite##_##name(void); \
    TEST(suite##_sqlite, name)        \
    {                                 \
        suite##_##name();             \
    }                                 \
    TEST(suite##_postgres, name)      \
    {                                 \
        use_postgres();               \
        suite##_##name();             \
    }                                 \
    static void suite##_##name(void)

extern struct store *store;
extern bool on_postgres;

/* Skips the test if there is none. */
void use_postgres(void);
/* Closes the one that was open. In PostgreSQL it joins no cluster. */
int open_store(struct error *err);
/* The same, with the tenants "ours" and "theirs". */
void open_with_tenants(void);
/* Another store in the same schema, which has joined as that node. It is closed when the test's process exits. */
struct store *join_as(const char *id, struct node_record *ret_node);
/* Later stores connect to that port of the loopback. Returns the server's own. */
int detour_postgres(int port);

/* Goes behind the store's back. Returns the first number of the result. */
int64_t sql(const char *statement);

/* One with every field set, of the tenant "ours" on the node "here". Its JSON is shared. */
struct sandbox_record sandbox(const char *id, enum sandbox_state state);
/* Begins an operation and ends it. `operation` may be NULL, and gets an id and a kind. */
void put_sandbox(struct store *into, struct sandbox_record record, struct operation_record *operation);
