/* Runs another program and waits for it. For set-up only: no hot path does this. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"

/* If it fails, the last line that it printed goes into the error. */
int command_run(const char *const *argv, struct error *err);
/* Its output goes to our stderr. */
int command_run_shown(const char *const *argv, struct error *err);
/* Each line of its output goes to `on_line`. Once *cancelled is set, if that is not NULL, it is killed. */
int command_run_followed(const char *const *argv, void (*on_line)(void *data, const char *line), void *data,
                         const atomic_bool *cancelled, struct error *err);
bool command_exists(const char *name);

/* Returns a descriptor for fexecve(), of a program that is embedded in this one (embed.h). */
int program_load(const char *name, const void *image, size_t size, struct error *err);

/* For a child before exec: nothing blocked, nothing ignored. */
void signals_reset(void);
/* Turns a wait status into what a shell would report. */
int exit_code_of(int status);
