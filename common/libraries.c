#include "common/libraries.h"

#include <dlfcn.h>
#include <uv.h>

#include "common/base.h"

char *libraries_variable(void)
{
    Dl_info library;
    const char *slash = dladdr((void *)uv_version, &library) ? strrchr(library.dli_fname, '/') : NULL;
    return slash ? xasprintf("LD_LIBRARY_PATH=%.*s", (int)(slash - library.dli_fname), library.dli_fname) : NULL;
}
