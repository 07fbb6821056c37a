/* Runs each test in a process of its own, and writes a JUnit report: unit-tests REPORT [PART_OF_A_NAME] */
#include "emulated.h"

#ifdef EMULATED
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/command.h"

extern const struct emulated_test __start_emulated_tests[], __stop_emulated_tests[];

static struct outcome {
    enum verdict verdict;
    char message[2048];
} * outcome; /* Shared with the test's process. */

void emulated_end(enum verdict verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome->message, sizeof(outcome->message), format, arguments);
    va_end(arguments);
    outcome->verdict = verdict;
    exit(0);
}

static void run(const struct emulated_test *test)
{
    *outcome = (struct outcome){VERDICT_PASSED, ""};
    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0) {
        test->run();
        exit(0);
    }
    int status = -1;
    if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0) {
        outcome->verdict = VERDICT_FAILED;
        snprintf(outcome->message, sizeof(outcome->message), "it ended with status %d", exit_code_of(status));
    }
}

static void report(FILE *xml, const struct emulated_test *test)
{
    fprintf(xml, "<testcase classname=\"%s\" name=\"%s\">", test->suite, test->name);
    if (outcome->verdict != VERDICT_PASSED) {
        fprintf(xml, "<%s message=\"", outcome->verdict == VERDICT_FAILED ? "failure" : "skipped");
        for (const char *c = outcome->message; *c; c++)
            fprintf(xml, strchr("<&\"", *c) ? "&#%d;" : "%c", *c);
        fputs("\"/>", xml);
    }
    fputs("</testcase>\n", xml);
}

int main(int argc, char **argv)
{
    FILE *xml = argc > 1 ? fopen(argv[1], "we") : NULL;
    outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!xml || outcome == MAP_FAILED) {
        fputs("usage: unit-tests REPORT [PART_OF_A_NAME]\n", stderr);
        return 2;
    }
    bool failed = false;
    fputs("<testsuite>\n", xml);
    for (const struct emulated_test *test = __start_emulated_tests; test < __stop_emulated_tests; test++) {
        cleanup_free char *name = xasprintf("%s/%s", test->suite, test->name);
        if (argc > 2 && !strstr(name, argv[2]))
            continue;
        run(test);
        report(xml, test);
        if (outcome->verdict == VERDICT_FAILED) {
            fprintf(stderr, "%s: %s\n", name, outcome->message);
            failed = true;
        }
    }
    fputs("</testsuite>\n", xml);
    return fclose(xml) != 0 || failed;
}
#endif
