/* The doctor's look at the public URL: its names in DNS, and its certificate. */
#pragma once

#include "server/config.h"

/* Prints each check. Returns false if the server would not start, or clients would not reach it. */
bool site_report(const struct config *config);
