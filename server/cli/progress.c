#include "server/cli/progress.h"

#include <sys/ioctl.h>

#include "common/clock.h"
#include "server/cli/output.h"

#define QUIET_TIME 400
#define DRAW_INTERVAL 100
#define ERASE_REST "\033[K"

struct progress progress_begin(const char *label, int64_t total)
{
    return (struct progress){.label = label, .total = total, .began = clock_monotonic()};
}

void progress_add(struct progress *progress, int64_t bytes)
{
    progress->done += bytes;
    int64_t now = clock_monotonic(), elapsed = now - progress->began;
    struct winsize window;
    if (elapsed < QUIET_TIME || now - progress->drawn < DRAW_INTERVAL || streq(getenv("TERM"), "dumb") ||
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0)
        return;
    progress->drawn = now;

    char size[SIZE_TEXT_SIZE];
    cleanup_buf struct buf line = {0};
    buf_printf(&line, "%s: ", progress->label);
    if (progress->done > 0 || progress->total > 0)
        buf_puts(&line, size_format(progress->done, size));
    if (progress->total > 0)
        buf_printf(&line, " of %s (%d%%)", size_format(progress->total, size),
                   (int)MIN(100, 100.0 * (double)progress->done / (double)progress->total));
    if (progress->done > 0 || progress->total > 0)
        buf_printf(&line, ", %s/s, ", size_format(progress->done * 1000 / elapsed, size));
    buf_printf(&line, "%d s", (int)(elapsed / 1000));
    cleanup_free char *text = text_printable(buf_string(&line));
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s" ERASE_REST, (window.ws_col ?: 80) - 1, text);
}

void progress_clear(struct progress *progress)
{
    if (progress->drawn)
        fputs("\r" ERASE_REST, stderr);
    progress->drawn = 0;
}
