/* What the unit tests share. Criterion gives each test a process of its own, and so a loop of its own. */
#pragma once

#ifdef EMULATED
#include "emulated.h"
#else
#include <criterion/criterion.h>
#endif

#include "common/buf.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/loop.h"

/* Use this, not Test(): Criterion has passed a test by the time that LeakSanitizer looks at its process. */
#define TEST(suite, name)             \
    static void suite##_##name(void); \
    Test(suite, name)                 \
    {                                 \
        run_test(suite##_##name);     \
    }                                 \
    static void suite##_##name(void)

void run_test(void (*body)(void));
void skip_because(const char *reason);
void skip_unless_root(void);
void skip_if_emulated(const char *reason);

/* Use these, not Criterion's assertions. They are cheap enough for long loops, and the analyser can see that they
 * do not return on failure. */
#define require(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "not true: %s", #condition))
#define require_int(actual, expected) \
    require_int_at(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
/* NULL equals only NULL. */
#define require_text(actual, expected) require_text_at(__FILE__, __LINE__, actual, expected)
/* The call returned -`number`, and `err` says so in these words. */
#define require_error(result, err, number, text) \
    (require_int(result, -(number)), require_int((err).code, number), require_text((err).message, text))
#define require_ok(result, err) ((result) >= 0 ? (void)0 : fail_at(__FILE__, __LINE__, "%s", (err).message))

_Noreturn void fail_at(const char *file, int line, const char *format, ...) PRINTF(3, 4);
void require_int_at(const char *file, int line, const char *expression, int64_t actual, int64_t expected);
void require_text_at(const char *file, int line, const char *actual, const char *expected);

/* Runs the loop once, without sleeping. */
void turn(void);
/* Runs the loop until nothing is ready. */
void settle(void);
/* Runs the loop once, sleeping a moment at most. */
void wait_a_turn(void);

#define run_until(condition)                                                               \
    for (int64_t deadline_ = clock_monotonic() + SECONDS(30); !(condition); wait_a_turn()) \
        if (clock_monotonic() > deadline_)                                                 \
    fail_at(__FILE__, __LINE__, "never came true: %s", #condition)

/* Non-blocking. With a `buffer_size` of 0 the kernel chooses. */
void make_socket_pair(int ends[static 2], int buffer_size);
/* Sends all of it, running the loop whenever the socket is full. */
void send_bytes(int fd, const void *data, size_t size);
void send_text(int fd, const char *text);
/* Appends what has arrived. Returns whether the other end has finished. */
bool receive_some(int fd, struct buf *into);
/* Waits for as many bytes as `expected` has, which must be those. */
#define require_received(fd, expected) require_received_at(__FILE__, __LINE__, fd, expected)
void require_received_at(const char *file, int line, int fd, const char *expected);
/* Waits for the end, which must come before any byte. */
void require_closed(int fd);

/* Numbers below `limit` that repeat from run to run. */
void random_seed(uint64_t seed);
size_t random_below(size_t limit);

/* An endless text in which a lost or repeated stretch shows. */
void pattern_append(struct buf *out, uint64_t offset, size_t size);
bool pattern_follows(const char *data, uint64_t offset, size_t size);

/* A path in a directory that is removed when the test's process exits. Valid until the next call. */
const char *scratch_path(const char *name);
