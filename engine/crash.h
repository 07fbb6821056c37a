/* Lets a test kill the server at an exact place: with ALCOVE_CRASH_AT=pause:2 in its environment, it dies by SIGKILL
 * at point 2 of a pause. */
#pragma once

void crash_point(const char *name, int number);
