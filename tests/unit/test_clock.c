#include <limits.h>

#include "support.h"

TEST(clock, rfc3339_is_written_in_utc_within_the_years_that_clients_parse)
{
    char text[DATE_SIZE];
    setenv("TZ", "XXX-9", 1);
    tzset();
    require_text(rfc3339_format(1709210096007, text), "2024-02-29T12:34:56.007Z");
    require_text(rfc3339_format(INT64_MIN, text), "1970-01-01T00:00:00.000Z");
    require_text(rfc3339_format(INT64_MAX, text), "9999-12-31T23:59:59.000Z");
}

TEST(clock, rfc3339_is_read_with_any_fraction_and_zone)
{
    const struct {
        const char *text;
        int64_t time;
    } cases[] = {
        {"2024-02-29T12:34:56Z", 1709210096000},           {"2024-02-29T12:34:56.5Z", 1709210096500},
        {"2024-02-29T12:34:56.123456789Z", 1709210096123}, {"2024-02-29T18:04:56+05:30", 1709210096000},
        {"2024-02-29T04:34:56.007-08:00", 1709210096007},  {"2024-02-29 12:34:56Z", 1709210096000},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int64_t time = 0;
        require_int(rfc3339_parse(cases[i].text, &time), 0);
        require_int(time, cases[i].time);
    }
}

TEST(clock, what_is_not_rfc3339_is_refused)
{
    const char *const texts[] = {
        "", "1709210096", "2024-02-29", "2024-02-29T12:34:56", "2024-13-01T00:00:00Z", "2024-02-29T12:34:56Zx"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        int64_t time = 7;
        require_int(rfc3339_parse(texts[i], &time), -EINVAL);
        require_int(time, 7);
    }
}

TEST(clock, http_dates_round_trip)
{
    char text[DATE_SIZE];
    time_t time = 0;
    require_text(http_date_format(1709210096, text), "Thu, 29 Feb 2024 12:34:56 GMT");
    require_int(http_date_parse(text, &time), 0);
    require_int(time, 1709210096);
    require_int(http_date_parse("Thu, 29 Feb 2024 12:34:56 GMT+1", &time), -EINVAL);
    require_int(http_date_parse(NULL, &time), -EINVAL);
}

TEST(clock, the_time_left_is_a_valid_timeout_for_poll)
{
    int64_t now = clock_monotonic();
    require_int(clock_left(now - 1), 0);
    require_int(clock_left(INT64_MAX), INT_MAX);
    int left = clock_left(now + SECONDS(3600));
    require(left > SECONDS(3500) && left <= SECONDS(3600));
}
