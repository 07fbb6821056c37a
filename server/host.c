#include "server/host.h"

#include "common/command.h"
#include "container/container.h"
#include "egress/egress.h"
#include "engine/template/template.h"
#include "server/site_report.h"

typedef void reporter(const char *name, const struct error *failure, const char *remedy);

int host_choose_runtime(struct config *config, struct error *err)
{
    if (config->runtime == RUNTIME_FIRECRACKER)
        return error_say(err, ENOTSUP, "this release of alcove has no 'firecracker' runtime: use 'container'");
    config->engine.runtime = &container_runtime;
    return 0;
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

bool host_report(struct config *config)
{
    struct error err;
    if (host_choose_runtime(config, &err) < 0) {
        print_check("runtime", &err, "set 'runtime' to auto or container");
        return false;
    }
    /* A server finds out about the network by making it. */
    static const struct host_check network[] = {{"veth and nftables", egress_probe, EGRESS_REMEDY}, {0}};
    if (check_all(config, print_check) + (geteuid() == 0 ? run_checks(network, print_check) : 0) > 0) {
        printf("\nThis host cannot run sandboxes until that is mended.\n");
        return false;
    }
    const struct engine_options *engine = &config->engine;
    if (engine->runtime->enable_memory(engine->snapshots.tool, engine->cache_dir, false, &err) < 0)
        printf("warn  memory snapshots: %s\n"
               "      Without them a paused sandbox stays in RAM, and snapshots and forks hold only the disk.\n"
               "      Remedy: let the server fetch CRIU, or install 4.2.1 or later and name it in 'snapshots.criu'\n",
               err.message);
    else
        print_check("memory snapshots", NULL, NULL);
    bool reachable = site_report(config);
    printf("\nThis host can run the '%s' runtime: " CONTAINER_CAVEAT ".\n", config->engine.runtime->name);
    if (!template_cached(config->engine.cache_dir))
        printf("The first start builds the template 'base', which takes a few minutes.\n");
    if (!reachable)
        printf("Its public URL will not work until the above is mended.\n");
    return reachable;
}
