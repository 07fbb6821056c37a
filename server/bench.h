/* "alcove bench": times creates and bursts on any E2B-compatible service. */
#pragma once

#include "common/error.h"

/* As on the command line; NULL for what was not given. */
struct bench_options {
    const char *url, *sandbox_url, *template;
    const char *count, *burst, *rounds;
    bool json;
};

/* Returns the exit status. Fails with -EINVAL, before it has sent anything, if it was called wrongly. */
int bench_run(const struct bench_options *options, struct error *err);
