/* After a warm-up, sandboxes are timed one by one. Then a batch in a row and a batch at once take turns. Either batch
 * keeps its sandboxes until the last has answered, so both end on an equally full service. No kill is timed. */
#include "server/bench.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "common/json.h"
#include "common/log.h"
#include "engine/web.h"
#include "server/bench_client.h"

#define WARM_UP_COUNT 3
#define COUNT_MAX 100000
#define BURST_MAX 1000
#define ROUNDS_MAX 1000
#define EXIT_SIGNALLED 128

enum {
    ROW_CREATE,
    ROW_OUTPUT,
    ROW_OUTPUT_IN_BURST,
    ROW_IN_A_ROW,
    ROW_AT_ONCE,
    ROW_COUNT
};

static const struct {
    const char *key, *title;
    bool of_batch; /* Its title follows the size of a batch. */
} row_names[ROW_COUNT] = {
    [ROW_CREATE] = {"create", "create", false},
    [ROW_OUTPUT] = {"first_output", "create to first output", false},
    [ROW_OUTPUT_IN_BURST] = {"first_output_in_burst", "the same, within a burst", false},
    [ROW_IN_A_ROW] = {"in_a_row", "in a row", true},
    [ROW_AT_ONCE] = {"at_once", "at once", true},
};

static const struct {
    const char *key, *title;
    size_t percent;
} percentiles[] = {{"median_ms", "median", 50}, {"p90_ms", "p90", 90}, {"p99_ms", "p99", 99}};

struct row {
    double *times; /* Of what succeeded. */
    size_t count, failures;
};

struct bench {
    struct bench_target target;
    char *api_url, *sandbox_url;
    int64_t count, burst, rounds;

    struct bench_client *client;
    struct row rows[ROW_COUNT];
    size_t failed, left_behind; /* Sandboxes. */
    struct error last_error;
};

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

static void prepare_process(void)
{
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) { /* A second one ends it at once. */
        struct sigaction before;
        if (sigaction(signals[i], NULL, &before) == 0 && (before.sa_handler != SIG_IGN || signals[i] != SIGHUP))
            sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND}, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return isempty(value) ? NULL : value;
}

static int read_url(const char *text, const char *whose, char **ret, struct error *err)
{
    if (text && !(*ret = web_endpoint(text)))
        return error_say(err, EINVAL, "the %s URL must begin with http:// or https://, and have no user or query",
                         whose);
    return 0;
}

static int read_target(struct bench *bench, const struct bench_options *options, struct error *err)
{
    const char *url = options->url ?: variable("E2B_API_URL"), *key = variable("E2B_API_KEY");
    if (!url)
        return error_say(err, EINVAL, "name the service to measure, with --url or E2B_API_URL");
    /* Those of another service would be sent this one's tokens. */
    bool inherits = !variable("E2B_API_URL") || streq(url, variable("E2B_API_URL"));
    const char *sandbox_url = options->sandbox_url ?: inherits ? variable("E2B_SANDBOX_URL") : NULL;
    if (!sandbox_url && startswith(url, "http://")) /* Sandboxes' own names are served only with TLS. */
        sandbox_url = url;
    if (read_url(url, "API's", &bench->api_url, err) < 0 ||
        read_url(sandbox_url, "sandboxes'", &bench->sandbox_url, err) < 0)
        return -EINVAL;
    if (!key || !web_word_valid(key))
        return error_say(err, EINVAL, "set E2B_API_KEY to a key of that service");
    bench->target = (struct bench_target){
        .api_url = bench->api_url,
        .key = key,
        .template = options->template ?: "base",
        .sandbox_url = bench->sandbox_url,
        .domain = (inherits ? variable("E2B_DOMAIN") : NULL) ?: startswith(bench->api_url, "https://api."),
    };
    return 0;
}

static int read_number(const char *text, const char *option, int64_t max, int64_t *ret, struct error *err)
{
    if (text && parse_int(text, 1, max, ret) < 0)
        return error_say(err, EINVAL, "--%s must be a number from 1 to %" PRId64, option, max);
    return 0;
}

static void add_time(struct row *row, bool succeeded, double time)
{
    row->failures += !succeeded;
    if (!succeeded)
        return;
    row->times = xrealloc(row->times, (row->count + 1) * sizeof(*row->times));
    row->times[row->count++] = time;
}

static void add_output(struct row *row, const struct trial *trial)
{
    add_time(row, trial->error.code == 0, trial->output_came - trial->began);
}

/* A service that is overloaded says the same to many. */
static void report_failure(struct bench *bench, const struct error *err)
{
    if (!streq(err->message, bench->last_error.message))
        log_error("%s", err->message);
    bench->last_error = *err;
}

static void clean_up(struct bench *bench, struct trial *trials, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bench->failed += trials[i].error.code != 0;
        if (trials[i].error.code != 0)
            report_failure(bench, &trials[i].error);
    }
    bench_client_kill(bench->client, trials, count);
    for (size_t i = 0; i < count; i++) {
        bench->left_behind += !isempty(trials[i].id);
        if (!isempty(trials[i].id))
            log_error("sandbox %s is left to its timeout: %s", trials[i].id, trials[i].error.message);
    }
}

static void run_single(struct bench *bench, bool timed)
{
    struct trial trial = {0};
    bench_client_start(bench->client, &trial, 1, 1);
    if (timed) {
        add_time(&bench->rows[ROW_CREATE], trial.created != 0, trial.created - trial.began);
        add_output(&bench->rows[ROW_OUTPUT], &trial);
    }
    clean_up(bench, &trial, 1);
}

static void run_batch(struct bench *bench, bool at_once)
{
    size_t count = (size_t)bench->burst;
    cleanup_free struct trial *trials = xzalloc(count * sizeof(*trials));
    bench_client_start(bench->client, trials, count, at_once ? count : 1);
    bool whole = true;
    double last = 0;
    for (size_t i = 0; i < count; i++) {
        whole &= trials[i].error.code == 0;
        last = MAX(last, trials[i].output_came);
        if (at_once)
            add_output(&bench->rows[ROW_OUTPUT_IN_BURST], &trials[i]);
    }
    add_time(&bench->rows[at_once ? ROW_AT_ONCE : ROW_IN_A_ROW], whole, last - trials[0].began);
    clean_up(bench, trials, count);
}

static bool is_sound(const struct bench *bench)
{
    return bench->failed == 0 && bench->left_behind == 0;
}

/* Returns whether there are figures to show. */
static bool measure(struct bench *bench)
{
    for (int i = 0; i < WARM_UP_COUNT && is_sound(bench); i++)
        run_single(bench, false);
    if (!is_sound(bench))
        return false;
    for (int64_t i = 0; i < bench->count && !stop_signal; i++)
        run_single(bench, true);
    for (int64_t i = 0; i < 2 * bench->rounds && !stop_signal; i++)
        run_batch(bench, i % 2 == 1);
    return !stop_signal;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* By nearest rank, so it is always a time that was measured. There must be one. */
static double percentile(struct row *row, size_t percent)
{
    qsort(row->times, row->count, sizeof(*row->times), compare_times);
    return row->times[(row->count * percent + 99) / 100 - 1];
}

/* 0 if there is none. */
static double burst_ratio(struct bench *bench)
{
    struct row *at_once = &bench->rows[ROW_AT_ONCE], *in_a_row = &bench->rows[ROW_IN_A_ROW];
    return at_once->count > 0 && in_a_row->count > 0 ? percentile(at_once, 50) / percentile(in_a_row, 50) : 0;
}

static void print_json(struct bench *bench)
{
    json_t *rows = json_object();
    for (size_t i = 0; i < ROW_COUNT; i++) {
        struct row *row = &bench->rows[i];
        json_t *shown = json_pack("{s:I, s:I}", "count", (json_int_t)row->count, "failures", (json_int_t)row->failures);
        for (size_t j = 0; j < ARRAY_SIZE(percentiles); j++)
            json_object_set_new(shown, percentiles[j].key,
                                row->count > 0 ? json_real(percentile(row, percentiles[j].percent)) : json_null());
        json_object_set_new(rows, row_names[i].key, shown);
    }
    double ratio = burst_ratio(bench);
    cleanup_json json_t *report =
        json_pack("{s:o, s:o, s:I, s:o, s:o?, s:I, s:I}", "url", json_text(bench->api_url), "template",
                  json_text(bench->target.template), "burst", (json_int_t)bench->burst, "rows", rows, "burst_ratio",
                  ratio > 0 ? json_real(ratio) : NULL, "failed", (json_int_t)bench->failed, "left_behind",
                  (json_int_t)bench->left_behind);
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
}

static void print_table(struct bench *bench)
{
    printf("%s, template %s\n\n%-26s%7s%8s", bench->api_url, bench->target.template, "", "count", "failed");
    for (size_t j = 0; j < ARRAY_SIZE(percentiles); j++)
        printf("%13s", percentiles[j].title);
    putchar('\n');
    for (size_t i = 0; i < ROW_COUNT; i++) {
        struct row *row = &bench->rows[i];
        int width = row_names[i].of_batch ? printf("%" PRId64 " ", bench->burst) : 0;
        printf("%-*s%7zu%8zu", 26 - width, row_names[i].title, row->count, row->failures);
        for (size_t j = 0; j < ARRAY_SIZE(percentiles) && row->count > 0; j++)
            printf("%10.1f ms", percentile(row, percentiles[j].percent));
        putchar('\n');
    }
    if (burst_ratio(bench) > 0)
        printf("\nat once / in a row: %.2f\n", burst_ratio(bench));
}

static void bench_done(struct bench *bench)
{
    bench_client_close(bench->client);
    for (size_t i = 0; i < ROW_COUNT; i++)
        free(bench->rows[i].times);
    free(bench->api_url);
    free(bench->sandbox_url);
}

int bench_run(const struct bench_options *options, struct error *err)
{
    __attribute__((cleanup(bench_done))) struct bench bench = {.count = 100, .burst = 100, .rounds = 3};
    if (read_number(options->count, "count", COUNT_MAX, &bench.count, err) < 0 ||
        read_number(options->burst, "burst", BURST_MAX, &bench.burst, err) < 0 ||
        read_number(options->rounds, "rounds", ROUNDS_MAX, &bench.rounds, err) < 0 ||
        read_target(&bench, options, err) < 0)
        return -EINVAL;
    int r = bench_client_open(&bench.target, &stop_signal, &bench.client, err);
    if (r < 0)
        return r;

    prepare_process();
    if (measure(&bench))
        (options->json ? print_json : print_table)(&bench);
    if (stop_signal)
        return EXIT_SIGNALLED + stop_signal;
    return is_sound(&bench) && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
