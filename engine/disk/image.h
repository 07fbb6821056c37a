#pragma once

#include <stdbool.h>

/* Whether an ext4 image was last unmounted in good order. It reads one flag, and trusts nothing else in the image. */
bool image_is_clean(const char *path);
