#include "engine_support.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include "container/container.h"
#include "server/config.h"

struct engine *test_engine;
struct result last;

static struct config config;
static struct error err;
static char data_dir[] = "/var/tmp/alcove-test-XXXXXX";
static pid_t remover;
static int lifeline;

/* However this process ends, a child removes the sandboxes and the directory. Closing the result sets it off. */
static int guard(pid_t *ret_child)
{
    int ends[2];
    require(pipe2(ends, O_CLOEXEC) == 0);
    *ret_child = fork();
    require(*ret_child >= 0);
    if (*ret_child > 0) {
        close(ends[0]);
        return ends[1];
    }
    setsid();
    dup2(ends[0], STDIN_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    TEMP_FAILURE_RETRY(read(STDIN_FILENO, &(char){0}, 1));
    int r = rmdir(data_dir);
    /* A process that is dying may still hold the directory's lock. */
    for (int tries = 0; r < 0 && tries < 50; tries++) {
        clock_sleep(tries > 0 ? 100 : 0);
        r = engine_reset(&config.engine, &err);
    }
    if (r < 0)
        dprintf(STDERR_FILENO, "%s\n", err.message);
    _exit(r < 0);
}

void open_engine(void)
{
    skip_unless_root();
    skip_if_emulated("qemu-user lacks the system calls that start a sandbox");
    require(mkdtemp(data_dir));
    config_init(&config);
    config.engine.runtime = &container_runtime;
    config.engine.data_dir = data_dir;
    lifeline = guard(&remover);
    umask(022);
    require_ok(engine_open(&config.engine, &test_engine, &err), err);
}

void close_engine(void)
{
    for (const struct sandbox_record *sandbox; (sandbox = engine_next(test_engine, NULL));)
        require_done(engine_delete(sandbox, noted()));
    require_int(engine_close(TAKE(test_engine)), 0);
    close(lifeline);
    int status = -1;
    require(waitpid(remover, &status, 0) == remover && status == 0);
    require(access(data_dir, F_OK) < 0);
}

void open_engine_with_memory(void)
{
    open_engine();
    struct error why = test_engine->no_memory;
    if (why.code == 0)
        return;
    close_engine();
    skip_because(why.message);
}

static void note(void *data, const struct outcome *outcome)
{
    last = (struct result){.known = true, .sandbox = sandbox_of(outcome->sandbox)};
    if (outcome->error)
        last.error = *outcome->error;
    if (outcome->snapshot)
        TEXT_COPY(last.snapshot, outcome->snapshot->id);
}

struct completion noted(void)
{
    last = (struct result){0};
    return (struct completion){note, NULL};
}

int await_outcome(void)
{
    run_until(last.known);
    return -last.error.code;
}

struct sandbox *create_sandbox(void)
{
    struct caller caller = caller_initial(test_engine);
    struct create_request request = {.tenant = caller.tenant, .template = "base", .lifecycle.lifetime = LIFETIME};
    require_ok(engine_create(test_engine, &request, noted(), &err), err);
    require_ok(await_outcome(), last.error);
    return last.sandbox;
}
