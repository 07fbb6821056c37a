#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Kills the session that `leader` started, and every descendant of its members. Only a daemon that has left both its
 * session and its parent gets away. `reaped` says that the leader itself is gone. */
void tree_kill(pid_t leader, bool reaped);
