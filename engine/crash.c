#include "engine/crash.h"

#include <signal.h>

#include "common/base.h"

void crash_point(const char *name, int number)
{
    int64_t wanted;
    const char *rest = startswith(startswith(getenv("ALCOVE_CRASH_AT"), name), ":");
    if (parse_int(rest, 0, INT32_MAX, &wanted) >= 0 && wanted == number)
        raise(SIGKILL);
}
