#include "common/file.h"
#include "server/config.h"
#include "support.h"

#define cleanup_config __attribute__((cleanup(config_done)))

static struct error err;

static int load(struct config *config, const char *text)
{
    require(chdir(scratch_path("")) == 0);
    require_ok(file_write(AT_FDCWD, "a.yaml", 0600, text, &err), err);
    config_init(config);
    return config_load(config, "a.yaml", &err);
}

TEST(config, a_file_that_sets_nothing_leaves_the_defaults)
{
    for (const char *const *text = (const char *const[]){"", "# A comment.\n", "---\n", "sandbox:\n", NULL}; *text;
         text++) {
        cleanup_config struct config config;
        require_ok(load(&config, *text), err);
        require_text(config.listen, NULL);
        require_int(config.runtime, RUNTIME_AUTO);
        require(memcmp(&config.engine.defaults, &(struct resources){2, 1024, 10240, 4096}, sizeof(struct resources)) ==
                0);
    }
}

TEST(config, every_key_reaches_its_setting)
{
    cleanup_config struct config config;
    require_ok(
        load(&config,
             "listen: '[::1]:80'\ndata_dir: /data\ncache_dir: /cache\nruntime: container\nlog_level: debug\n"
             "sandbox:\n  cpus: 3\n  memory_mib: 64\n  disk_mib: 65\n  processes: 66\n  max_lifetime_seconds: 67\n"
             "host: {max_sandboxes: 68, max_pool_mib: 69000, memory_reserve_mib: 0, memory_overcommit: 70}\n"),
        err);
    const struct engine_options *engine = &config.engine;
    require(streq(config.listen, "[::1]:80") && streq(engine->data_dir, "/data") && streq(engine->cache_dir, "/cache"));
    require(config.runtime == RUNTIME_CONTAINER && config.log_level == LEVEL_DEBUG);
    require(memcmp(&engine->defaults, &(struct resources){3, 64, 65, 66}, sizeof(struct resources)) == 0);
    require(engine->max_lifetime_seconds == 67 && engine->max_sandboxes == 68 && engine->max_pool_mib == 69000);
    require(engine->memory_reserve_mib == 0 && engine->memory_overcommit == 70);
}

TEST(config, relative_paths_start_at_the_file)
{
    cleanup_config struct config config;
    require_ok(file_write(AT_FDCWD, scratch_path("b.yaml"), 0600, "data_dir: data\n", &err), err);
    config_init(&config);
    require_ok(config_load(&config, scratch_path("b.yaml"), &err), err);
    require_text(config.engine.data_dir, scratch_path("data"));
}

TEST(config, errors_name_the_file_the_line_and_the_key)
{
    const char *const cases[][2] = {
        {"\nsandbox:\n  cpus: 0\n", "a.yaml:3: sandbox.cpus: must be a whole number from 1 to 1024, not '0'"},
        {"sandbox: {cpus: 1.5}", "a.yaml:1: sandbox.cpus: must be a whole number from 1 to 1024, not '1.5'"},
        {"sandbox:\n  cpu: 1\n", "a.yaml:2: sandbox.cpu: unknown key; did you mean 'cpus'?"},
        {"sandbox: 2\n", "a.yaml:1: sandbox: must be a section of keys"},
        {"runtime: docker\n", "a.yaml:1: runtime: must be one of auto, container, firecracker, not 'docker'"},
        {"data_dir: /a\ndata_dir: /b\n", "a.yaml:2: data_dir: is set twice"},
        {"data_dir:\n", "a.yaml:1: data_dir: has no value"},
        {"data_dir: [a]\n", "a.yaml:1: data_dir: must be a single value"},
        {"data_dir: ~/a\n", "a.yaml:1: data_dir: '~' is not expanded: write the whole path"},
        {"listen: 80\n",
         "a.yaml:1: listen: '80' is not an IP address and a port, such as 127.0.0.1:4780 or [::1]:4780"},
        {"- a\n", "a.yaml:1: expected lines of 'key: value'"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_config struct config config;
        require_error(load(&config, cases[i][0]), err, EINVAL, cases[i][1]);
    }
}

TEST(config, what_is_no_config_is_refused)
{
    const char *const cases[][2] = {
        {"runtime: auto\n\tlisten: a: b\n", "a.yaml:2: not valid YAML: "},
        {"\xff\xff\xff", "a.yaml: not UTF-8 text: "},
        {"sandbox: &loop\n  sandbox: *loop\n", "a.yaml:2: sandbox.sandbox: unknown key"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_config struct config config;
        require_int(load(&config, cases[i][0]), -EINVAL);
        require(startswith(err.message, cases[i][1]));
    }
    struct config config = {0};
    require_error(config_load(&config, "b.yaml", &err), err, ENOENT, "cannot read b.yaml: No such file or directory");
    require_error(config_load(&config, ".", &err), err, EISDIR, "cannot read .: Is a directory");
}
