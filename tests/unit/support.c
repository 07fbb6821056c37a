#include "support.h"

#include <inttypes.h>
#include <poll.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>

#include "common/file.h"

#define TEST_SECONDS_MAX 300
#define PATTERN_PERIOD 1000003 /* A prime, so no buffer's size is a multiple of it. */

/* A report must end the process by a signal, which Criterion takes for a crash. run_test() looks for leaks. */
const char *__asan_default_options(void) // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
{
    return "abort_on_error=1:leak_check_at_exit=0:detect_stack_use_after_return=1";
}

const char *__ubsan_default_options(void); // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
const char *__ubsan_default_options(void)  // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
{
    return "abort_on_error=1:print_stacktrace=1";
}

static void count_handle(uv_handle_t *handle, void *count)
{
    *(int *)count += handle->type == UV_TIMER || handle->type == UV_POLL;
}

static bool in_body;

/* Criterion would pass a test that exits halfway with status 0. */
static void refuse_early_exit(void)
{
    if (in_body)
        abort();
}

void skip_because(const char *reason)
{
    in_body = false;
    cr_skip_test("%s", reason);
}

void skip_unless_root(void)
{
    if (geteuid() != 0)
        skip_because("needs root");
}

void skip_if_emulated(const char *reason)
{
#ifdef EMULATED
    skip_because(reason);
#endif
}

void run_test(void (*body)(void))
{
    alarm(TEST_SECONDS_MAX);
    signal(SIGPIPE, SIG_IGN);
    atexit(refuse_early_exit);
    in_body = true;
    body();
    settle();
    in_body = false;

    /* The loop points to these, so LeakSanitizer would not miss them, nor their owners. */
    int handles = 0;
    uv_walk(uv_default_loop(), count_handle, &handles);
    cr_assert(handles == 0, "%d timers or watches were never freed", handles);
#ifndef EMULATED
    cr_assert(__lsan_do_recoverable_leak_check() == 0, "memory leaked: see LeakSanitizer's report");
#endif
}

void fail_at(const char *file, int line, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if (*c < ' ' || *c > '~' || (*c == ']' && c[1] == ']'))
            *c = '?'; /* Criterion would put it into its XML as it is. */
    in_body = false;
    cr_assert_fail("%s:%d: %s", file, line, message);
    abort();
}

void require_int_at(const char *file, int line, const char *expression, int64_t actual, int64_t expected)
{
    if (actual != expected)
        fail_at(file, line, "%s is %" PRId64 ", not %" PRId64, expression, actual, expected);
}

void require_text_at(const char *file, int line, const char *actual, const char *expected)
{
    if (actual != expected && !streq(actual, expected))
        fail_at(file, line, "got '%s', not '%s'", actual ? actual : "(null)", expected ? expected : "(null)");
}

void turn(void)
{
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

static bool loop_is_ready(int timeout)
{
    uv_loop_t *loop = uv_default_loop();
    return (uv_loop_alive(loop) && uv_backend_timeout(loop) == 0) ||
           poll(&(struct pollfd){uv_backend_fd(loop), POLLIN, 0}, 1, timeout) > 0;
}

void settle(void)
{
    int turns = 0;
    do {
        turn();
        require(++turns < 100000);
    } while (loop_is_ready(0));
}

void wait_a_turn(void)
{
    loop_is_ready(1);
    turn();
}

void make_socket_pair(int ends[static 2], int buffer_size)
{
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    for (int i = 0; i < 2 && buffer_size > 0; i++)
        require(setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof(buffer_size)) == 0);
}

void send_bytes(int fd, const void *data, size_t size)
{
    for (size_t sent = 0; sent < size; turn()) {
        ssize_t count = send(fd, (const char *)data + sent, size - sent, 0);
        require(count >= 0 || errno == EAGAIN);
        sent += (size_t)MAX(count, 0);
    }
}

void send_text(int fd, const char *text)
{
    send_bytes(fd, text, strlen(text));
}

static bool receive_up_to(int fd, struct buf *into, size_t size)
{
    ssize_t count = recv(fd, buf_reserve(into, size), size, 0);
    into->size += (size_t)MAX(count, 0);
    return count == 0 || (count < 0 && errno != EAGAIN);
}

bool receive_some(int fd, struct buf *into)
{
    return receive_up_to(fd, into, KIB(256));
}

void require_received_at(const char *file, int line, int fd, const char *expected)
{
    cleanup_buf struct buf got = {0};
    size_t size = strlen(expected);
    run_until(receive_up_to(fd, &got, size - got.size) || got.size == size || !startswith(expected, buf_string(&got)));
    require_text_at(file, line, buf_string(&got), expected);
}

void require_closed(int fd)
{
    cleanup_buf struct buf got = {0};
    run_until(receive_some(fd, &got));
    require_text(buf_string(&got), "");
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static uint64_t random_state;

void random_seed(uint64_t seed)
{
    random_state = seed;
}

size_t random_below(size_t limit)
{
    return next_random(&random_state) % limit;
}

/* Shortens *size to what follows `offset` in one piece. */
static const char *pattern_at(uint64_t offset, size_t *size)
{
    static char period[PATTERN_PERIOD];
    static uint64_t state;
    if (state == 0)
        for (size_t i = 0; i < sizeof(period); i++)
            period[i] = (char)next_random(&state);
    offset %= sizeof(period);
    *size = MIN(*size, sizeof(period) - offset);
    return period + offset;
}

void pattern_append(struct buf *out, uint64_t offset, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = size - done;
        const char *bytes = pattern_at(offset + done, &piece);
        buf_append(out, bytes, piece);
    }
}

/* The sanitizer's memcmp() goes a byte at a time, which would be most of a long test's work. */
__attribute__((no_sanitize("address", "undefined"))) static bool same_bytes(const char *a, const char *b, size_t size)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) word;
    uint64_t difference = 0;
    size_t i = 0;
    for (; i + sizeof(word) <= size; i += sizeof(word))
        difference |= *(const word *)(a + i) ^ *(const word *)(b + i);
    return difference == 0 && memcmp(a + i, b + i, size - i) == 0;
}

bool pattern_follows(const char *data, uint64_t offset, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = size - done;
        const char *bytes = pattern_at(offset + done, &piece);
        if (!same_bytes(data + done, bytes, piece))
            return false;
    }
    return true;
}

static char scratch_dir[] = "/var/tmp/alcove-test-XXXXXX";

static void remove_scratch_dir(void)
{
    tree_remove(scratch_dir, NULL);
}

const char *scratch_path(const char *name)
{
    static char path[256];
    if (isempty(path))
        require(mkdtemp(scratch_dir) && atexit(remove_scratch_dir) == 0);
    snprintf(path, sizeof(path), "%s/%s", scratch_dir, name);
    return path;
}
