/* Clocks, in milliseconds, and the two date formats of the wire. */
#pragma once

#include <time.h>

#include "common/base.h"

#define DATE_SIZE 40

int64_t clock_wall(void);
int64_t clock_monotonic(void);

/* The timeout to give poll() so that it returns by a monotonic deadline. */
int clock_left(int64_t deadline);
void clock_sleep(int64_t duration);

char *rfc3339_format(int64_t time, char text[static DATE_SIZE]);
int rfc3339_parse(const char *text, int64_t *ret);

char *http_date_format(time_t time, char text[static DATE_SIZE]);
int http_date_parse(const char *text, time_t *ret);
