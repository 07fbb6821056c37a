#include "native-api/sessions/exit.h"

#define SIGNALLED_BASE 128
#define TIMED_OUT_CODE 124
#define TIME_MAX 253402300799000 /* The end of the year 9999. */

struct exit exit_read(const json_t *exit)
{
    int64_t code, signal, at = 0;
    json_read_int(exit, "at", 0, TIME_MAX, &at, NULL);
    if (json_read_int(exit, "code", 0, UINT8_MAX, &code, NULL) <= 0 ||
        json_read_int(exit, "signal", 0, SIGNAL_MAX, &signal, NULL) <= 0)
        return (struct exit){-1, 0, "unknown", at};
    if (json_is_true(json_object_get(exit, "timed_out")))
        return (struct exit){TIMED_OUT_CODE, (int)signal, "timed_out", at};
    if (signal != 0)
        return (struct exit){SIGNALLED_BASE + (int)signal, (int)signal, "signaled", at};
    return (struct exit){(int)code, 0, "exited", at};
}
