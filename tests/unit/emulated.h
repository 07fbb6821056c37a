/* As much of Criterion's interface as support.c uses, for a cross build. Criterion starts each test by executing its
 * own program again, which under qemu-user takes a binfmt handler in the kernel. emulated.c only forks. */
#pragma once

#include "common/base.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_SKIPPED
};

struct emulated_test {
    const char *suite, *name;
    void (*run)(void);
};

#define Test(suite, name)                                                                                     \
    static void suite##_##name##_run(void);                                                                   \
    static const struct emulated_test suite##_##name##_entry                                                  \
        __attribute__((used, section("emulated_tests"), aligned(8))) = {#suite, #name, suite##_##name##_run}; \
    static void suite##_##name##_run(void)

_Noreturn void emulated_end(enum verdict verdict, const char *format, ...) PRINTF(2, 3);

#define cr_skip_test(...) emulated_end(VERDICT_SKIPPED, __VA_ARGS__)
#define cr_assert_fail(...) emulated_end(VERDICT_FAILED, __VA_ARGS__)
#define cr_assert(condition, ...) ((condition) ? (void)0 : cr_assert_fail(__VA_ARGS__))
