/* A pull stops before the disk is full, since the database and the pool need that too. */
#pragma once

#include "common/error.h"

/* Fails with -ENOSPC if that many bytes more would leave too little of the filesystem that the descriptor is on. */
int room_check(int fd, int64_t bytes, struct error *err);
