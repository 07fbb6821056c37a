/* The guests' kernel: the operator's own, or one made from Debian's by templates/kernel/build.sh, which also describes
 * the layout of the initramfs. Everything here blocks. */
#pragma once

#include "common/error.h"

/* Line by line:
 * The console shows errors and panics, and nothing else: each character costs an exit from the guest.
 * Firecracker ends when the guest resets through the keyboard controller.
 * To a guest that the host froze for hours, everything looks stuck.
 * Memory is shared with a snapshot until it is written, and a huge page is written whole.
 * No image brings policies for the other security modules.
 * What a boot need not wait for. */
#define KERNEL_ARGUMENTS                                                                                  \
    "console=ttyS0 8250.nr_uarts=1 quiet "                                                                \
    "reboot=k panic=-1 "                                                                                  \
    "nowatchdog tsc=nowatchdog rcupdate.rcu_cpu_stall_suppress=1 sysctl.kernel.hung_task_timeout_secs=0 " \
    "transparent_hugepage=madvise "                                                                       \
    "lsm=landlock,yama,bpf "                                                                              \
    "i8042.noaux i8042.nokbd i8042.nomux swiotlb=noforce no_timer_check cryptomgr.notests"

struct kernel {
    char *image;     /* An uncompressed ELF. */
    char *initrd;    /* Without /init. NULL if the operator's kernel needs no modules. */
    char digest[65]; /* Of both. */
};

/* Whether kernel_open() would find Debian's ready. */
bool kernel_cached(const char *cache_dir);
/* `own_image` and `own_initrd` may be NULL or empty. Debian's is made on first use, with progress on stderr. */
int kernel_open(const char *cache_dir, const char *own_image, const char *own_initrd, struct kernel *ret,
                struct error *err);
void kernel_done(struct kernel *kernel);

/* Writes what a VM boots with: the kernel's initramfs, and then the file `envd` as /init. Anyone may read it. */
int kernel_write_initrd(const struct kernel *kernel, const char *envd, const char *path, struct error *err);
