#include "common/clock.h"

#include <ctype.h>
#include <limits.h>
#include <poll.h>

#define HTTP_DATE "%a, %d %b %Y %H:%M:%S GMT"

static int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return SECONDS(time.tv_sec) + time.tv_nsec / 1000000;
}

int64_t clock_wall(void)
{
    return now(CLOCK_REALTIME);
}

int64_t clock_monotonic(void)
{
    return now(CLOCK_MONOTONIC);
}

int clock_left(int64_t deadline)
{
    int64_t left = deadline - clock_monotonic();
    return (int)MIN(MAX(left, 0), INT_MAX);
}

void clock_sleep(int64_t duration)
{
    poll(NULL, 0, (int)duration);
}

char *rfc3339_format(int64_t time, char text[static DATE_SIZE])
{
    /* A file can claim any time; clients parse the years 1970 to 9999. */
    time = MIN(MAX(time, 0), SECONDS(253402300799));
    time_t seconds = time / 1000;
    struct tm tm;
    size_t size = strftime(text, DATE_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &tm));
    snprintf(text + size, DATE_SIZE - size, ".%03dZ", (int)(time % 1000));
    return text;
}

int rfc3339_parse(const char *text, int64_t *ret)
{
    struct tm tm = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &tm) ?: strptime(text, "%Y-%m-%d %H:%M:%S", &tm);
    if (!rest)
        return -EINVAL;

    int64_t fraction = 0;
    if (*rest == '.') {
        rest++;
        for (int64_t scale = 100; isdigit((unsigned char)*rest); scale /= 10)
            fraction += (*rest++ - '0') * scale;
    }
    rest = strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return -EINVAL;
    *ret = SECONDS(timegm(&tm) - zone.tm_gmtoff) + fraction;
    return 0;
}

char *http_date_format(time_t time, char text[static DATE_SIZE])
{
    struct tm tm = {0};
    gmtime_r(&time, &tm);
    strftime(text, DATE_SIZE, HTTP_DATE, &tm);
    return text;
}

int http_date_parse(const char *text, time_t *ret)
{
    struct tm tm = {0};
    const char *rest = text ? strptime(text, HTTP_DATE, &tm) : NULL;
    if (!rest || *rest)
        return -EINVAL;
    *ret = timegm(&tm);
    return 0;
}
