/* An operator's own kernel. Debian's is built and booted by tests/blackbox/test_guest_kernel.py. */
#include "common/command.h"
#include "common/file.h"
#include "engine/id.h"
#include "firecracker/kernel.h"
#include "support.h"

#define IMAGE "\177ELF kernel"

static struct error err;
static struct kernel kernel;

static void put(const char *path, const char *text)
{
    require_ok(file_write(AT_FDCWD, path, 0644, text, &err), err);
}

static int open_own(const char *image, const char *initrd)
{
    kernel_done(&kernel);
    return kernel_open("cache", image, initrd, &kernel, &err);
}

static void require_digest_of(const char *content)
{
    require_text(kernel.digest, digest_of(content, strlen(content), (char[DIGEST_SIZE]){0}));
}

TEST(kernel, the_digest_follows_both_files)
{
    require(chdir(scratch_path("")) == 0);
    put("image", IMAGE);
    put("initrd", "one");
    for (int i = 0; i < 2; i++) {
        require_ok(open_own("image", "initrd"), err);
        require_digest_of(IMAGE "one");
    }
    put("initrd", "another");
    require_ok(open_own("image", "initrd"), err);
    require_digest_of(IMAGE "another");
    require_ok(open_own("image", ""), err);
    require_digest_of(IMAGE);
    require(kernel.image[0] == '/' && !kernel.initrd && !kernel_cached("cache"));
}

TEST(kernel, what_cannot_boot_is_refused)
{
    require(chdir(scratch_path("")) == 0);
    put("vmlinuz", "MZ and so on");
    require_int(open_own("vmlinuz", NULL), -ENOEXEC);
    require(strstr(err.message, "/vmlinuz is not an uncompressed ELF kernel"));
    require_error(open_own(".", NULL), err, EINVAL, "cannot prepare the guests' kernel: . is not a file");
    require_int(open_own("vmlinuz", "missing"), -ENOENT);
    require_error(open_own(NULL, "initrd"), err, EINVAL, "the initramfs initrd is given without its kernel");
}

TEST(kernel, envd_follows_an_initramfs_of_any_length)
{
    require(chdir(scratch_path("")) == 0);
    put("envd", "a program");
    put("initrd", "12345");
    require_ok(kernel_write_initrd(&(struct kernel){0}, "envd", "alone", &err), err);
    require_ok(kernel_write_initrd(&(struct kernel){.initrd = "initrd"}, "envd", "both", &err), err);
    const char *check =
        "cpio -i <alone; test -x init; cmp init envd; printf '12345\\0\\0\\0' | cat - alone | cmp - both";
    require_ok(command_run((const char *[]){"sh", "-ec", check, NULL}, &err), err);
}
