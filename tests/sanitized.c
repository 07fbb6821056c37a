/* Linked into the server and the gateway when they are built with a sanitizer. Reports go to files that begin with
 * REPORTS_PATH, since the gateway keeps neither the server's environment nor its stderr. */
#include <dlfcn.h>
#include <sanitizer/common_interface_defs.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "common/base.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);
const char *__tsan_default_options(void);

#define COMMON_OPTIONS "log_path='" REPORTS_PATH "':log_exe_name=1:"

const char *__asan_default_options(void)
{
    return COMMON_OPTIONS "handle_abort=1:quarantine_size_mb=4";
}

const char *__ubsan_default_options(void)
{
    return COMMON_OPTIONS "print_stacktrace=1";
}

/* The server leaves its workers running when it exits. */
const char *__tsan_default_options(void)
{
    return COMMON_OPTIONS "report_thread_leaks=0:atexit_sleep_ms=0";
}

#ifdef __SANITIZE_THREAD__
static long (*next_syscall)(long number, ...);

__attribute__((constructor)) static void find_syscall(void)
{
    next_syscall = dlsym(RTLD_NEXT, "syscall");
}

/* libuv closes descriptors this way. TSan must see that, or it takes each reuse of the number for a race. */
long syscall(long number, ...)
{
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    return number == SYS_close ? close((int)words[0])
                               : next_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
#endif
// NOLINTEND(bugprone-reserved-identifier)

/* Once it has confined itself the gateway can make no file. Asking for the path opens it, and it may stay empty. */
__attribute__((constructor)) static void open_report(void)
{
    if (streq(program_invocation_name, "alcove-gateway"))
        __sanitizer_get_report_path();
}
