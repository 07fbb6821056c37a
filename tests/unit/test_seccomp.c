/* The guests' filter names system calls that some architectures lack. What it allows is in tests/blackbox. */
#include <seccomp.h>

#include "container/seccomp.h"
#include "support.h"

TEST(seccomp, the_filter_compiles_for_this_architecture)
{
    struct error err;
    struct sock_fprog program;
    require_ok(seccomp_compile(&program, &err), err);
    require(program.len > 1);
    require_int(program.filter[1].k, seccomp_arch_native()); /* It begins by comparing that. */
    free(program.filter);
}
