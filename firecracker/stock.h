/* The files that jails share by hard link or reflink, which must therefore be in our own directory. Blocks.
 *
 *     stock/<build>/      firecracker, vmlinux and initrd, for one release, kernel and envd; other builds are removed
 *     templates/<name>/   a template's image, of which disks begin as reflinks */
#pragma once

#include "firecracker/host.h"

#define STOCK_PROGRAM "firecracker"
#define STOCK_KERNEL "vmlinux"
#define STOCK_INITRD "initrd"

/* Sets host->stock. The file of envd is named by its digest. */
int stock_open(struct vm_host *host, const char *envd, struct error *err);
int stock_find_template(const struct vm_host *host, const char *image, char **ret_path, struct error *err);

/* Marks an entry as used now. */
void stock_touch(const char *path);
/* Removes all but that many of a directory's entries, those that were used last. */
void stock_trim(const char *directory, size_t keep);
