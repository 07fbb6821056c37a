#include "engine/network.h"

#include "common/authority.h"
#include "common/embed.h"
#include "common/file.h"
#include "engine/cluster/cluster.h"
#include "engine/metrics/metric.h"
#include "engine/policy.h"

EMBED_FILE(gateway_program, GATEWAY_PATH);

/* The message is only for the sandbox's own log: the names in it are out of its commands. */
static void note_denial(const struct sandbox *sandbox, const json_t *fields)
{
    const char *protocol = json_get_string(fields, "protocol") ?: "";
    int64_t count = 1;
    parse_int(json_get_string(fields, "count") ?: "", 1, INT32_MAX, &count);
    if (!streq(protocol, "tcp") && !streq(protocol, "udp") && !streq(protocol, "dns"))
        protocol = "other";
    metric_add(METRIC_EGRESS_DENIALS, count, protocol);
    log_debug("sandbox %s: outbound traffic was blocked (%s)", sandbox->record.id, protocol);
}

static void on_log(void *data, const char *id, const char *message, const json_t *fields)
{
    struct sandbox *sandbox = sandbox_of(engine_find(data, NULL, id));
    if (!sandbox)
        return;
    journal_log(&sandbox->journal, LEVEL_WARN, message, fields);
    if (streq(json_get_string(fields, "event"), "egress_denied"))
        note_denial(sandbox, fields);
}

/* The gateway has checked this already, but a guest that had taken it over must not get every secret by asking. */
static bool policy_grants(const struct engine *engine, const json_t *policy, const struct session_ask *ask)
{
    struct rules rules;
    if (rules_parse(json_object_get(policy, "rules"), json_object_get(policy, "tokens"), &rules, NULL) < 0)
        return false;
    struct endpoint public = {0};
    endpoint_parse(engine->options.public_domain ?: "", 1, &public, NULL);
    struct rule_request request = {
        .host = ask->host, .port = ask->port, .to_sandbox = name_is_public(ask->host, public.host)};
    bool granted = true;
    for (size_t i = 0; granted && i < json_array_size(ask->placeholders); i++)
        granted = rules_grant(&rules, &request, json_string_value(json_array_get(ask->placeholders, i)));
    rules_done(&rules);
    return granted;
}

static void answer(const struct engine *engine, struct session_ask *ask)
{
    const struct sandbox_record *sandbox = engine_find(engine, NULL, ask->sandbox);
    if (engine->closing)
        session_drop(ask); /* The gateway will ask the next server. */
    else if (!sandbox || sandbox->state == STATE_DELETED || !policy_grants(engine, sandbox->policy, ask))
        session_answer(ask, NULL, &(struct error){EACCES, "the sandbox's rules do not give this secret to this host"});
    else
        secrets_resolve(engine->secrets,
                        &(struct secret_demand){sandbox, ask->host, ask->port, ask->placeholders,
                                                json_object_get(sandbox->policy, "tokens")},
                        session_answer, ask);
}

struct waiting_ask {
    struct engine *engine;
    struct session_ask *ask;
};

/* While the database is away nobody can change a secret, and a node that alone has lost it is soon frozen. */
static void on_caught_up(void *data, const struct error *error)
{
    cleanup_free struct waiting_ask *waiting = data;
    answer(waiting->engine, waiting->ask);
}

static void on_ask(void *data, struct session_ask *ask)
{
    struct engine *engine = data;
    if (!engine->cluster || engine->closing) {
        answer(engine, ask);
        return;
    }
    struct waiting_ask *waiting = xzalloc(sizeof(*waiting));
    *waiting = (struct waiting_ask){engine, ask};
    cluster_catch_up(engine, on_caught_up, waiting);
}

json_t *network_settings(const struct engine *engine, const struct engine_options *options)
{
    json_t *settings = options->network ? json_copy(options->network) : json_object();
    json_object_set(settings, "registries", engine->provision.registries);
    return settings;
}

int network_open(struct engine *engine, struct error *err)
{
    const struct engine_options *options = &engine->options;
    cleanup_free char *directory = datadir_path(&engine->datadir, DATA_NETWORK);
    cleanup_free char *path = xasprintf("%s/authority.pem", directory), *authority = NULL;
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = authority_load_or_make(path, "alcove gateway", &authority, err);
    if (r < 0)
        return r;
    cleanup_free char *certificate = authority_public_part(authority);
    r = provision_open(&engine->provision, options->sharing, &engine->base, options->cache_dir, certificate, err);
    if (r < 0)
        return r;

    cleanup_json json_t *settings = network_settings(engine, options);
    size_t size = (uintptr_t)gateway_program_end - (uintptr_t)gateway_program;
    struct egress_options egress = {
        .directory = directory,
        .settings = settings,
        .authority = authority,
        .public_domain = options->public_domain,
        .program = {gateway_program, size, digest_of(gateway_program, size, engine->gateway_digest)},
        .handlers = {on_log, on_ask, engine},
    };
    return egress_open(&egress, &engine->egress, err);
}

void network_check_templates(const struct engine *engine)
{
    const char *name;
    json_t *profile;
    json_object_foreach(json_object_get(engine->options.network, "templates"), name, profile) {
        bool known = streq(name, engine->base.id);
        for (const struct snapshot_record *snapshot = NULL;
             !known && (snapshot = engine_next_snapshot(engine, snapshot));)
            known = streq(name, snapshot->name) || streq(name, snapshot->template_id);
        if (!known)
            log_warn("network.templates.%s: there is no such template yet; if that is a mistake, sandboxes get the "
                     "default profile",
                     name);
    }
}

int network_purge(const struct datadir *datadir, struct error *err)
{
    cleanup_free char *directory = datadir_path(datadir, DATA_NETWORK);
    return egress_purge(directory, err);
}

json_t *network_complete_policy(const struct engine *engine, json_t *policy, const struct sandbox_record *sandbox)
{
    json_t *copy = policy ? json_copy(policy) : json_object();
    const char *usual =
        settings_default_profile(egress_settings(engine->egress), sandbox->template_id, sandbox->template_name);
    bool declined = json_object_get(json_object_get(copy, "declined"), usual);
    json_object_del(copy, "declined");
    if (!json_object_get(copy, "profiles"))
        json_object_set_new(copy, "profiles", declined ? json_array() : json_pack("[s]", usual));
    return copy;
}

const struct settings *engine_network_settings(const struct engine *engine)
{
    return egress_settings(engine->egress);
}

static bool mentions(const struct engine *engine, const char *text, const struct secret_record *secret)
{
    size_t size;
    for (const char *at = text; (at = placeholder_find(at, &size)); at += size) {
        cleanup_free char *placeholder = xstrndup(at, size);
        if (secrets_behind(engine->secrets, secret->tenant, placeholder) == secret)
            return true;
    }
    return false;
}

const struct sandbox_record *engine_find_user(const struct engine *engine, const struct secret_record *secret)
{
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(engine, sandbox));) {
        const json_t *rules = json_object_get(sandbox->policy, "rules");
        if (!rules || !streq(sandbox->tenant, secret->tenant))
            continue;
        cleanup_buf struct buf text = {0};
        json_write(&text, rules);
        if (mentions(engine, buf_string(&text), secret))
            return sandbox;
    }
    return NULL;
}

struct network_link network_link_for(const struct engine *engine, const struct sandbox_record *sandbox,
                                     const char *inherit)
{
    return (struct network_link){engine, {sandbox->slot, sandbox->id, sandbox->policy, inherit}, 0};
}

int network_connect(void *data, int namespace, struct error *err)
{
    struct network_link *link = data;
    int r = link->index = egress_link(link->engine->egress, link->guest.slot, namespace, err);
    if (r < 0 || isempty(link->guest.sandbox))
        return MIN(r, 0);
    return egress_admit(link->engine->egress, &link->guest, link->index, err);
}

void engine_accept_visitors(struct engine *engine, accept_callback *on_visitor, void *data)
{
    if (engine->egress)
        egress_accept_visitors(engine->egress, on_visitor, data);
}
