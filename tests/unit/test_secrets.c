/* The secret store on a real database and real files, for what depends on the order of events or on a second tenant. */
#include <poll.h>

#include "common/file.h"
#include "engine/secret/secrets.h"
#include "engine/store/tenants.h"
#include "store_support.h"

static struct error err;
static struct secrets *secrets;
static struct sandbox_record ours = {.id = "box"}, theirs = {.id = "other"};

struct answer {
    bool given;
    struct error error;
    char value[64];
};

static void open_secrets(int cache_seconds)
{
    cleanup_free char *directory = xstrdup(scratch_path("."));
    if (!store) {
        require_ok(open_store(&err), err);
        require_ok(store_put_key(store, "default", &(struct key_record){.name = "key", .digest = "1"}, &err), err);
        require_ok(store_put_key(store, "second", &(struct key_record){.name = "key", .digest = "2"}, &err), err);
        require_ok(store_find_tenant(store, "default", ours.tenant, &err), err);
        require_ok(store_find_tenant(store, "second", theirs.tenant, &err), err);
        require_int(mkdir(scratch_path("allowed"), 0700), 0);
    }
    cleanup_json json_t *settings =
        json_pack("{s:i, s:[s+]}", "cache_seconds", cache_seconds, "allow_sources", "file:", scratch_path("allowed"));
    require_ok(
        secrets_open(settings, "https://alcove.test", &(struct datadir){.path = directory}, store, &secrets, &err),
        err);
}

static void close_secrets(void)
{
    run_until(!secrets_busy(secrets));
    secrets_close(TAKE(secrets));
}

static void on_changed(void *data, const struct secret_record *secret, const struct error *error)
{
    require_text(error ? error->message : NULL, NULL);
}

static void create(const char *name, const char *value, struct secret_terms terms)
{
    struct secret_request request = {.ref.tenant = ours.tenant, .value = value, .terms = &terms};
    TEXT_COPY(request.ref.name, name);
    secrets_create(secrets, &request, on_changed, NULL);
    run_until(!secrets_busy(secrets));
}

static void create_for_file(const char *name)
{
    skip_if_emulated("qemu-user lacks openat2()");
    cleanup_free char *source = xasprintf("file:%s/%s", scratch_path("allowed"), name);
    create(name, "", (struct secret_terms){.source = source});
}

static void write_file(const char *name, const char *text)
{
    require_ok(file_replace(scratch_path(name), 0600, text, strlen(text), &err), err);
}

static void on_resolved(void *data, json_t *values, const struct error *error)
{
    struct answer *answer = data;
    require(!answer->given);
    *answer = (struct answer){.given = true, .error = error ? *error : (struct error){0}};
    if (values)
        TEXT_COPY(answer->value, json_string_value(json_object_iter_value(json_object_iter(values))));
}

/* The answer has the value of the first. `second` may be NULL. */
static void ask(const struct sandbox_record *sandbox, const char *first, const char *second, struct answer *answer)
{
    cleanup_json json_t *placeholders = json_pack("[o, o*]", json_sprintf("${e2b.secrets.%s}", first),
                                                  second ? json_sprintf("${e2b.secrets.%s}", second) : NULL);
    *answer = (struct answer){0};
    secrets_resolve(secrets, &(struct secret_demand){sandbox, "example.com", 443, placeholders, NULL}, on_resolved,
                    answer);
}

/* The value, or the name of the error. */
static const char *resolve(const struct sandbox_record *sandbox, const char *first, const char *second)
{
    static struct answer answer;
    ask(sandbox, first, second, &answer);
    run_until(answer.given);
    return answer.error.code != 0 ? strerrorname_np(answer.error.code) : answer.value;
}

/* Lets the workers get on, while the loop learns nothing of it. */
static void await_worker(void)
{
    require_int(poll(&(struct pollfd){uv_backend_fd(uv_default_loop()), POLLIN, 0}, 1, SECONDS(30)), 1);
}

STORE_TEST(secrets, serve_only_their_tenant)
{
    open_secrets(0);
    create("key", "value", (struct secret_terms){0});
    require_text(resolve(&ours, "KEY", NULL), "value");
    require_text(resolve(&theirs, "key", NULL), "EACCES");
    require_text(resolve(&ours, "v2.", NULL), "EACCES");
    struct secret_ref ref = {.tenant = theirs.tenant};
    TEXT_COPY(ref.id, secrets_next(secrets, NULL)->id);
    require(!secrets_find(secrets, &ref));

    cleanup_free struct secret_event *events = NULL;
    size_t count;
    require_ok(store_list_secret_events(store, theirs.tenant, ref.id, "", &events, &count, &err), err);
    require_int(count, 0);
    close_secrets();
}

STORE_TEST(secrets, a_refused_request_costs_the_others_nothing)
{
    open_secrets(0);
    create("key", "value", (struct secret_terms){.scope.rate_per_minute = 1});
    require_text(resolve(&ours, "key", "missing"), "EACCES");
    require_text(resolve(&ours, "key", NULL), "value");
    require_text(resolve(&ours, "key", NULL), "EDQUOT");
    close_secrets();
}

STORE_TEST(secrets, whoever_asks_during_a_read_gets_a_newer_one)
{
    open_secrets(0);
    create_for_file("key");
    write_file("allowed/key", "old\n");
    struct answer first, second;
    settle();
    ask(&ours, "key", NULL, &first);
    await_worker();
    write_file("allowed/key", "new\r\n");
    ask(&ours, "key", NULL, &second);
    run_until(first.given && second.given);
    require_text(second.value, "new");
    close_secrets();
}

STORE_TEST(secrets, a_cached_value_lasts_until_an_update)
{
    open_secrets(3600);
    create_for_file("key");
    require_text(resolve(&ours, "key", NULL), "EACCES");
    write_file("allowed/key", "old");
    require_text(resolve(&ours, "key", NULL), "old");
    write_file("allowed/key", "new");
    require_text(resolve(&ours, "key", NULL), "old");

    secrets_update(secrets, &(struct secret_request){.ref = {ours.tenant, .name = "key"}, .value = ""}, on_changed,
                   NULL);
    run_until(!secrets_busy(secrets));
    require_text(resolve(&ours, "key", NULL), "new");
    close_secrets();
}

STORE_TEST(secrets, a_file_must_be_text_within_the_allowed_directory)
{
    open_secrets(0);
    write_file("outside", "private");
    write_file("allowed/inside", "value");
    write_file("allowed/binary", "\xff");
    cleanup_free char *outside = xstrdup(scratch_path("outside"));
    require_int(symlink("inside", scratch_path("allowed/link")), 0);
    require_int(symlink("../outside", scratch_path("allowed/up")), 0);
    require_int(symlink(outside, scratch_path("allowed/absolute")), 0);
    require_int(mkfifo(scratch_path("allowed/fifo"), 0600), 0);
    for (const char **name = (const char *[]){"link", "up", "absolute", "fifo", "binary", NULL}; *name; name++) {
        create_for_file(*name);
        require_text(resolve(&ours, *name, NULL), streq(*name, "link") ? "value" : "EACCES");
    }
    close_secrets();
}

static void on_trail(void *data, const struct secret_event *events, size_t count, const struct error *error)
{
    json_t *tally = json_object();
    for (const struct secret_event *event = events; event < events + count; event++)
        json_object_set_new(tally, event->kind,
                            json_integer(json_integer_value(json_object_get(tally, event->kind)) + event->count));
    *(char **)data = json_dumps(tally, JSON_SORT_KEYS);
    json_decref(tally);
}

STORE_TEST(secrets, refusals_push_nothing_else_out_of_the_trail)
{
    open_secrets(0);
    create("key", "value", (struct secret_terms){.scope.rate_per_minute = 3});
    for (int i = 0; i < 1500; i++) {
        snprintf(ours.id, sizeof(ours.id), "%d", MAX(i, 2));
        resolve(&ours, "key", NULL);
    }
    close_secrets();
    open_secrets(0);
    cleanup_free char *tally = NULL;
    secrets_read_trail(secrets, &(struct secret_ref){ours.tenant, .name = "key"}, on_trail, &tally);
    run_until(!secrets_busy(secrets));
    require_text(tally, "{\"created\": 1, \"refused\": 1000, \"used\": 3}");
    close_secrets();
}
