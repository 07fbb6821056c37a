/* A client of any E2B-compatible service, which asks only what E2B's SDKs ask. It takes sandboxes from their create to
 * their first command, any number at once. */
#pragma once

#include <signal.h>

#include "common/error.h"

struct bench_target {
    const char *api_url, *key, *template;
    const char *sandbox_url; /* If NULL, each sandbox has a name under a domain: */
    const char *domain;      /* this one, if its create's reply gives none. It may be NULL. */
};

/* One sandbox's life. It starts as zeroes. */
struct trial {
    char id[128];                       /* Empty unless the sandbox exists. */
    double began, created, output_came; /* By bench_clock(); 0 for what has not happened. */
    struct error error;
};

struct bench_client;

/* Milliseconds, with their fraction. */
double bench_clock(void);

/* Once *stop is set, it starts no more and drops its commands. It still awaits creates, to learn what to kill. */
int bench_client_open(const struct bench_target *target, const volatile sig_atomic_t *stop, struct bench_client **ret,
                      struct error *err);
void bench_client_close(struct bench_client *client);

/* Creates each sandbox and runs a command in it, `width` of them at a time. */
void bench_client_start(struct bench_client *client, struct trial *trials, size_t count, size_t width);
/* Kills those that exist. One that it could not kill keeps its id, and has the error of that. */
void bench_client_kill(struct bench_client *client, struct trial *trials, size_t count);
