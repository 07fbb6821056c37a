#include "server/host.h"

#include "common/command.h"
#include "container/container.h"
#include "egress/egress.h"
#include "engine/store/store.h"
#include "engine/template/template.h"
#include "server/config_check.h"
#include "server/site_report.h"

typedef void reporter(const char *name, const struct error *failure, const char *remedy);

/* `why_not` says why it is not Firecracker, if that was wanted. */
static int choose_runtime(struct config *config, bool for_doctor, struct error *why_not, struct error *err)
{
    static const char *const names[] = {[RUNTIME_CONTAINER] = "container", [RUNTIME_FIRECRACKER] = "firecracker"};
    /* Looking migrates the database, which is not for the doctor to do. */
    cleanup_free char *stored =
        for_doctor || !config->engine.data_dir ? NULL : engine_stored_runtime(config->engine.data_dir);
    const char *wanted = names[config->runtime] ?: stored;
    *why_not = (struct error){0};
    if (stored && !streq(stored, wanted))
        return error_say(err, EINVAL,
                         "%s has sandboxes or snapshots of the runtime '%s', which '%s' cannot run: delete them first, "
                         "or use another data directory",
                         config->engine.data_dir, stored, wanted);

    struct firecracker_probe probe = {&config->firecracker, config->engine.cache_dir, .obtain = !for_doctor,
                                      .anew = for_doctor};
    probe.envd = engine_envd(&probe.envd_size);
    config->engine.runtime = &container_runtime;
    if (streq(wanted, container_runtime.name) || geteuid() != 0) {
        if (config->runtime == RUNTIME_AUTO && stored)
            error_format(why_not, EBUSY, false, "the data directory has sandboxes or snapshots that are containers");
    } else if (firecracker_probe(&probe, why_not) >= 0) {
        config->engine.runtime = &firecracker_runtime;
        *why_not = (struct error){0};
    } else if (wanted) {
        return error_say(err, why_not->code, "Firecracker cannot run here: %s", why_not->message);
    }
    return 0;
}

int host_choose_runtime(struct config *config, struct error *err)
{
    struct error why_not;
    int r = choose_runtime(config, false, &why_not, err);
    if (r >= 0 && why_not.code != 0)
        log_warn(CONTAINER_CAVEAT ": a weaker boundary than a virtual machine. No VMs, because %s", why_not.message);
    return r;
}

static int run_checks(const struct host_check *checks, reporter *report)
{
    int failures = 0;
    for (const struct host_check *check = checks; check->name; check++) {
        struct error err;
        bool failed = check->run(&err) < 0;
        report(check->name, failed ? &err : NULL, check->remedy);
        failures += failed;
        if (failed && geteuid() != 0)
            break; /* All the others would fail for the same reason. */
    }
    return failures;
}

static int check_all(const struct config *config, reporter *report)
{
    int failures = run_checks(engine_checks, report);
    if (geteuid() != 0)
        return failures;
    failures += run_checks(config->engine.runtime->checks, report);

    bool buildable = template_cached(config->engine.cache_dir) || command_exists("mmdebstrap");
    report("template",
           buildable ? NULL : &(struct error){ENOENT, "'base' is not built yet, and mmdebstrap is not installed"},
           "apt-get install mmdebstrap debian-archive-keyring");
    return failures + !buildable;
}

static void log_failure(const char *name, const struct error *failure, const char *remedy)
{
    if (failure)
        log_error("%s: %s. Remedy: %s", name, failure->message, remedy);
}

int host_verify(const struct config *config, struct error *err)
{
    return check_all(config, log_failure) > 0 ? error_say(err, ENOTSUP, "this host lacks what is named above") : 0;
}

static void print_check(const char *name, const struct error *failure, const char *remedy)
{
    if (failure)
        printf("FAIL  %s: %s\n      Remedy: %s\n", name, failure->message, remedy);
    else
        printf("ok    %s\n", name);
}

static bool report_sandboxes(struct config *config)
{
    struct error err;
    struct error why_not;
    if (choose_runtime(config, true, &why_not, &err) < 0) {
        print_check("runtime", &err, "mend that, or change 'runtime'");
        return false;
    }
    const struct engine_options *engine = &config->engine;
    if (why_not.code != 0)
        printf("warn  Firecracker: %s\n", why_not.message);
    else if (engine->runtime->own_kernel)
        print_check("Firecracker: a VM has booted", NULL, NULL);
    /* A server finds out about the network by making it. */
    static const struct host_check network[] = {{"veth and nftables", egress_probe, EGRESS_REMEDY}, {0}};
    if (check_all(config, print_check) + (geteuid() == 0 ? run_checks(network, print_check) : 0) > 0) {
        printf("\nThis host cannot run sandboxes until that is mended.\n");
        return false;
    }
    if (engine->runtime->enable_memory &&
        engine->runtime->enable_memory(engine->snapshots.tool, engine->cache_dir, false, &err) < 0)
        printf("warn  memory snapshots: %s\n"
               "      Without them a paused sandbox stays in RAM, and snapshots and forks hold only the disk.\n"
               "      Remedy: let the server fetch CRIU, or install 4.2.1 or later and name it in 'snapshots.criu'\n",
               err.message);
    else
        print_check("memory snapshots", NULL, NULL);
    bool reachable = site_report(config);
    printf("\nThis host can run the '%s' runtime: %s.\n", engine->runtime->name,
           engine->runtime->own_kernel ? "each sandbox is a microVM with a kernel of its own" : CONTAINER_CAVEAT);
    if (!template_cached(config->engine.cache_dir))
        printf("The first start builds the template 'base', which takes a few minutes.\n");
    if (!reachable)
        printf("Its public URL will not work until the above is mended.\n");
    return reachable;
}

static bool report_cluster(const struct config *config)
{
    struct error err;
    const char *database = config->engine.cluster.database;
    bool sound = config_check(config, &err) >= 0;
    print_check("the cluster's settings", sound ? NULL : &err, "mend the config file");
    if (!database || store_check_url(database, &err) < 0)
        return false;
    bool answers = store_probe(database, &err) >= 0;
    print_check("PostgreSQL", answers ? NULL : &err, "start it, or mend 'cluster.database'");
    return sound && answers;
}

bool host_report(struct config *config)
{
    const struct cluster_options *cluster = &config->engine.cluster;
    bool only_api = cluster->role == ROLE_API;
    bool joins = !(cluster->database || only_api) || report_cluster(config);
    bool serves = only_api ? site_report(config) : report_sandboxes(config);
    if (!joins)
        printf("\nThis host cannot join the cluster until the above is mended.\n");
    else if (only_api && serves)
        printf("\nThis host can serve the cluster's API. In that role it runs no sandboxes.\n");
    return joins && serves;
}
