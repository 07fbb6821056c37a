/* The system calls that a guest may make. */
#pragma once

#include <linux/filter.h>
#include <sys/socket.h>

#include "common/error.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

/* Free ret->filter afterwards. */
int seccomp_compile(struct sock_fprog *ret, struct error *err);
int seccomp_install(const struct sock_fprog *filter, struct error *err);
