/* The S3 cases need a service: run them under `python -m tests.s3 --`. */
#include <arpa/inet.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>

#include "common/command.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/archive/extents.h"
#include "engine/archive/internal.h"
#include "support.h"

#define KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n"
#define OTHER_KEY "FF0102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F"

/* Runs a test on each back end. */
#define TEST_BOTH(name)           \
    static void name(void);       \
    TEST(archive_directory, name) \
    {                             \
        use_directory();          \
        name();                   \
    }                             \
    TEST(archive_s3, name)        \
    {                             \
        use_s3();                 \
        name();                   \
    }                             \
    static void name(void)

static struct archive *archive;
static struct archive_options options;
static struct archive_usage usage;
static struct error err;
static char node[ID_SIZE], source[256], target[256], objects[256], key_path[256];
static char **receipts; /* Of every put. */
static const struct archive_origin *origin;

static int reopen(void)
{
    archive_close(TAKE(archive));
    return archive_open(&options, &archive, &err);
}

static void use_directory(void)
{
    TEXT_COPY(source, scratch_path("source"));
    TEXT_COPY(target, scratch_path("target"));
    TEXT_COPY(objects, scratch_path("deep/objects"));
    TEXT_COPY(key_path, scratch_path("key"));
    require_int(mkdir(source, 0700), 0);
    options = (struct archive_options){.directory = objects, .node = hex_random(node, sizeof(node))};
    require_ok(reopen(), err);
}

static void use_bucket(const char *endpoint, const char *bucket, const char *key_id, const char *secret)
{
    setenv("no_proxy", "127.0.0.1", 1);
    use_directory();
    options.directory = NULL;
    options.endpoint = endpoint;
    options.bucket = bucket;
    options.prefix = "/unit/tests/";
    options.access_key_id = key_id;
    options.secret_access_key = secret;
    require_ok(reopen(), err);
}

static void use_s3(void)
{
    const char *endpoint = getenv("ALCOVE_TEST_S3_ENDPOINT"), *bucket = getenv("ALCOVE_TEST_S3_BUCKET");
    const char *key_id = getenv("ALCOVE_TEST_S3_KEY_ID"), *secret = getenv("ALCOVE_TEST_S3_SECRET");
    if (!endpoint || !bucket || !key_id || !secret)
        skip_because("no S3 service: ALCOVE_TEST_S3_ENDPOINT, _BUCKET, _KEY_ID and _SECRET are not all set");
    use_bucket(endpoint, bucket, key_id, secret);
}

/* Returns a socket on the service's port, which refuses connections until it listens. */
static int use_own_port(void)
{
    static char endpoint[64];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require_int(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    require_int(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}), 0);
    snprintf(endpoint, sizeof(endpoint), "http://127.0.0.1:%d", ntohs(address.sin_port));
    use_bucket(endpoint, "bucket", "id", "hush-hush");
    return fd;
}

static void use_key(const char *text)
{
    options.key_file = text ? key_path : NULL;
    if (text)
        require_ok(file_write(AT_FDCWD, key_path, 0600, text, &err), err);
    require_ok(reopen(), err);
}

static int open_in(const char *directory, const char *name, int flags)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    require(fd >= 0);
    return fd;
}

static void write_at(const char *name, int64_t offset, const void *data, size_t size)
{
    cleanup_close int fd = open_in(source, name, O_WRONLY | O_CREAT);
    require_int(pwrite(fd, data, size, offset), size);
}

static void write_noise(const char *name, int64_t offset, int64_t size)
{
    cleanup_free uint8_t *data = xzalloc((size_t)size);
    require_int(RAND_bytes(data, (int)size), 1);
    write_at(name, offset, data, (size_t)size);
}

static void resize(const char *name, int64_t size)
{
    cleanup_close int fd = open_in(source, name, O_WRONLY | O_CREAT);
    require_int(ftruncate(fd, size), 0);
}

static char *put(const char *previous)
{
    char *receipt = NULL;
    require_ok(archive_put(archive, source, previous, origin, &receipt, &usage, &err), err);
    strv_push(&receipts, receipt);
    return receipt;
}

static int get(const char *receipt)
{
    require_ok(tree_remove(target, &err), err);
    require_int(mkdir(target, 0700), 0);
    return archive_get(archive, receipt, origin, NULL, target, &err);
}

static void require_data_in(int fd, int other)
{
    static char one[KIB(64)], two[KIB(64)];
    for (off_t offset = 0; (offset = lseek(fd, offset, SEEK_DATA)) >= 0; offset += sizeof(one)) {
        ssize_t size = pread(fd, one, sizeof(one), offset);
        require(size > 0 && pread(other, two, sizeof(two), offset) == size && memcmp(one, two, (size_t)size) == 0);
    }
}

static void require_restores(const char *receipt)
{
    require_ok(get(receipt), err);
    cleanup_strv char **names = NULL, **restored = NULL;
    require_ok(dir_list(AT_FDCWD, source, &names, &err), err);
    require_ok(dir_list(AT_FDCWD, target, &restored, &err), err);
    require_int(strv_length(restored), strv_length(names));
    for (char **name = names; *name; name++) {
        cleanup_close int a = open_in(source, *name, O_RDONLY), b = open_in(target, *name, O_RDONLY);
        require_int(lseek(b, 0, SEEK_END), lseek(a, 0, SEEK_END));
        require_data_in(a, b);
        require_data_in(b, a);
    }
}

static struct receipt parsed(const char *text)
{
    struct receipt receipt;
    require_ok(receipt_parse(text, &receipt, &err), err);
    return receipt;
}

static size_t count_objects(void)
{
    cleanup_strv char **leaves = NULL;
    require_ok(archive->backend->type->list(archive->backend, options.node, &leaves, &err), err);
    return strv_length(leaves);
}

static struct buf read_object(const char *leaf)
{
    cleanup_free char *name = object_name(node, leaf);
    struct buf content = {0};
    require_ok(archive->backend->type->read(archive->backend, name, 0, MIB(8), &content, &err), err);
    return content;
}

/* With NULL it only removes the old one. */
static void replace_object(const char *leaf, const void *data, size_t size)
{
    const struct backend_type *type = archive->backend->type;
    cleanup_free char *name = object_name(node, leaf);
    require_ok(type->remove(archive->backend, name, &err), err);
    if (!data)
        return;
    CLEANUP(upload_end) struct upload *upload = NULL;
    require_ok(type->begin(archive->backend, name, (int64_t)size, &upload, &err), err);
    require_ok(type->append(upload, data, size, &err), err);
    require_ok(type->finish(upload, &err), err);
}

TEST_BOTH(holes_and_odd_sizes_come_back)
{
    require_restores(put(NULL));
    static const char zeroes[MIB(2)];
    resize("empty", 0);
    write_at("zeroes", 0, zeroes, sizeof(zeroes));
    write_at("one byte, é", 0, "x", 1);
    write_at("just-over", MIB(1), "y", 1);
    write_noise("just-under", 0, MIB(1) - 1);
    resize("disk", GIB(10));
    write_noise("disk", GIB(5) - KIB(4), KIB(8));
    write_noise("disk", GIB(9), KIB(4));
    require_restores(put(NULL));
    require_int(usage.content_bytes, 2 + MIB(1) - 1 + KIB(12));
    require(usage.uploaded_bytes < MIB(1) + KIB(20));

    cleanup_close int fd = open_in(target, "disk", O_RDONLY);
    struct stat st;
    require(fstat(fd, &st) == 0 && st.st_blocks * 512 < KIB(512));
}

TEST_BOTH(an_existing_file_is_filled_in_place)
{
    write_noise("disk", 0, 5000);
    const char *receipt = put(NULL);
    require_int(mkdir(target, 0700), 0);
    cleanup_close int fd = open_in(target, "disk", O_RDWR | O_CREAT);
    require_ok(archive_get(archive, receipt, origin, NULL, target, &err), err);
    require_int(lseek(fd, 0, SEEK_END), 5000);
}

TEST_BOTH(only_changes_are_sent)
{
    write_noise("disk", 0, MIB(48) + 7); /* Several parts, and several reads. */
    const char *first = put(NULL);
    require(usage.uploaded_bytes > MIB(48));
    require_restores(first);
    write_noise("disk", MIB(20) + 5, MIB(1));
    const char *second = put(first);
    require(usage.uploaded_bytes < MIB(48) / 20);
    require_restores(second);
    require_restores(put(second));
    require(usage.uploaded_bytes < KIB(8));
}

TEST_BOTH(equal_chunks_are_sent_once)
{
    static uint8_t data[MIB(1)];
    require_int(RAND_bytes(data, sizeof(data)), 1);
    for (int i = 0; i < 4; i++)
        write_at(i % 2 ? "a" : "b", MIB(i), data, sizeof(data));
    require_restores(put(NULL));
    require(usage.uploaded_bytes < MIB(1) + KIB(4));
}

TEST_BOTH(a_mostly_dead_pack_is_let_go)
{
    write_noise("disk", 0, MIB(4));
    const char *first = put(NULL);
    write_noise("disk", 0, MIB(3));
    const char *third = put(put(first));
    require(!strstr(third, parsed(first).packs[0]));
    require(usage.uploaded_bytes < MIB(2));
    require_restores(third);
}

TEST_BOTH(a_long_chain_keeps_its_receipt_short)
{
    const char *receipt = NULL;
    for (int i = 0; i < PACKS_MAX + 4; i++) {
        cleanup_free char *name = xasprintf("file-%d", i);
        write_noise(name, 0, 100 + i);
        receipt = put(receipt);
    }
    require_int(parsed(receipt).pack_count, PACKS_MAX);
    require_restores(receipt);
}

TEST_BOTH(a_sweep_keeps_what_is_needed)
{
    require_ok(archive_probe(archive, &err), err);
    require_int(count_objects(), 0);
    write_noise("disk", 0, MIB(3));
    char *first = put(NULL);
    write_noise("disk", 0, 10);
    char *second = put(first);
    replace_object("notes", "not ours", 8);

    options.node = "neighbour";
    require_ok(reopen(), err);
    const char *foreign = put(second);
    require(usage.uploaded_bytes > MIB(3));
    options.node = node;
    require_ok(reopen(), err);

    require_int(archive_sweep(archive, (char *[]){"{", NULL}, &err), -EBADMSG);
    require_int(archive_sweep(archive, (char *[]){"{\"version\":2}", NULL}, &err), -ENOTSUP);
    require_int(count_objects(), 5);
    require_ok(archive_sweep(archive, (char *[]){second, NULL}, &err), err);
    require_int(count_objects(), 4);
    require_restores(second);
    require_int(get(first), -EBADMSG);
    require_ok(archive_sweep(archive, NULL, &err), err);
    require_int(count_objects(), 1);
    require_restores(foreign);
}

static void require_noticed(const char *receipt, const char *words)
{
    require_int(get(receipt), -EBADMSG);
    require(strstr(err.message, words));
    require_restores(put(receipt)); /* Nothing is built on the damage. */
}

static void damage_each_object(void)
{
    write_noise("disk", 0, MIB(2));
    for (int i = 0; i < 2; i++) {
        const char *text = put(NULL);
        struct receipt receipt = parsed(text);
        const char *leaf = i ? receipt.index : receipt.packs[0];
        cleanup_buf struct buf content = read_object(leaf);
        buf_data(&content)[content.size / 3] ^= 1;
        replace_object(leaf, buf_data(&content), content.size);
        require_noticed(text, "was altered");
        replace_object(leaf, buf_data(&content), content.size - 1);
        require_noticed(text, "was cut short");
        replace_object(leaf, "", 0);
        require_noticed(text, "was cut short");
        replace_object(leaf, NULL, 0);
        require_noticed(text, "is missing");
    }
    require_restores(put("no receipt"));
}

TEST_BOTH(damage_is_noticed)
{
    damage_each_object();
}

TEST_BOTH(damage_is_noticed_under_encryption)
{
    use_key(KEY);
    damage_each_object();
}

static bool objects_show(const char *text, const void *secret, size_t size)
{
    struct receipt receipt = parsed(text);
    cleanup_buf struct buf pack = read_object(receipt.packs[0]), index = read_object(receipt.index);
    buf_append(&pack, buf_data(&index), index.size);
    return memmem(buf_data(&pack), pack.size, secret, size);
}

TEST_BOTH(encryption_hides_content_and_needs_its_key)
{
    write_at("file", 0, "confidential", 12);
    const char *plain = put(NULL);
    require(objects_show(plain, "confidential", 12));
    use_key(KEY);
    require_restores(plain);
    const char *sealed = put(plain);
    require(!objects_show(sealed, "confidential", 12));
    require(!objects_show(sealed, "\x28\xb5\x2f\xfd", 4)); /* No zstd frame lies open, so neither does the index. */
    require_restores(sealed);
    require_text(parsed(put(sealed)).packs[0], parsed(sealed).packs[0]);

    use_key(OTHER_KEY);
    require_int(get(sealed), -EKEYREJECTED);
    require(strstr(err.message, "another key"));
    require_restores(put(sealed));
    use_key(NULL);
    require_error(get(sealed), err, ENOKEY, "the snapshot is encrypted, and no key file is configured");
}

TEST_BOTH(cancelling_fails_later_calls)
{
    char *receipt = put(NULL);
    archive_cancel(archive);
    require_int(archive_probe(archive, &err), -ECANCELED);
    require_int(get(receipt), -ECANCELED);
    require_int(archive_put(archive, source, NULL, NULL, &receipt, &usage, &err), -ECANCELED);
    require_int(archive_sweep(archive, NULL, &err), -ECANCELED);
}

#define ORIGIN "../origin" /* As seen from the source. */
#define ORIGIN_SIZE (MIB(12) + 5000)

static char origin_path[300], origin_digest[DIGEST_SIZE];

static int find_origin(const void *data, char **ret_path, struct error *error)
{
    (void)error;
    *ret_path = xstrdup(data);
    return 0;
}

static void run(const char *const *command)
{
    require_ok(command_run(command, &err), err);
}

/* Makes the disk a grown copy of the file ORIGIN, by a reflink if it can. */
static void descend_from_origin(void)
{
    static const struct archive_origin source_origin = {"disk", origin_digest, find_origin, origin_path};
    snprintf(origin_path, sizeof(origin_path), "%s/" ORIGIN, source);
    cleanup_free char *disk = xasprintf("%s/disk", source);
    require_ok(digest_of_file(origin_path, origin_digest, &err), err);
    require_ok(file_sync(origin_path, &err), err);
    run((const char *[]){"cp", "--reflink=auto", origin_path, disk, NULL});
    resize("disk", GIB(1));
    origin = &source_origin;
}

/* It has a hole, and ends within a block. */
static void use_origin(void)
{
    write_noise(ORIGIN, 0, MIB(8));
    write_noise(ORIGIN, MIB(10) + KIB(8), ORIGIN_SIZE - MIB(10) - KIB(8));
    descend_from_origin();
}

static void punch(const char *name, int64_t offset, int64_t size)
{
    cleanup_close int fd = open_in(source, name, O_WRONLY);
    require_int(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size), 0);
}

/* The mount is in this process's own namespace, and so goes with it however the test ends. */
static void unmount_btrfs(void)
{
    umount2(scratch_path("btrfs"), MNT_DETACH);
}

static void use_btrfs(const char *mount_options)
{
    skip_unless_root();
    if (!command_exists("mkfs.btrfs"))
        skip_because("mkfs.btrfs is not installed");
    use_directory();
    cleanup_free char *image = xstrdup(scratch_path("image")), *root = xstrdup(scratch_path("btrfs"));
    resize("../image", MIB(256));
    run((const char *[]){"mkfs.btrfs", "--quiet", image, NULL});
    require(mkdir(root, 0700) == 0 && unshare(CLONE_NEWNS) == 0);
    require_int(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    run((const char *[]){"mount", "-o", mount_options, image, root, NULL});
    require_int(atexit(unmount_btrfs), 0);
    TEXT_COPY(source, scratch_path("btrfs/source"));
    TEXT_COPY(target, scratch_path("btrfs/target"));
    require_int(mkdir(source, 0700), 0);
}

static int64_t bytes_read(void)
{
    int64_t count = 0;
    require_int(file_read_number(AT_FDCWD, "/proc/self/io", "rchar:", &count) < 0, false);
    return count;
}

static void change_a_disk_in_every_way(void)
{
    static const char zeroes[MIB(1)];
    use_origin();
    const char *first = put(NULL);
    require_int(parsed(first).pack_count, 0);
    require_restores(first);

    write_noise("disk", MIB(1) + 7, 1);
    write_at("disk", MIB(2), zeroes, MIB(1));
    punch("disk", MIB(3), MIB(1));
    punch("disk", MIB(4) + KIB(4), KIB(8));
    write_noise("disk", MIB(9), 100);
    write_noise("disk", MIB(500), 100);
    write_noise("another", 0, 100);
    char *second = put(first);
    require(usage.uploaded_bytes < MIB(2) + KIB(8));
    require_restores(second);

    write_noise("disk", ORIGIN_SIZE, 1);
    char *third = put(second);
    require(usage.uploaded_bytes < KIB(16));
    require_ok(archive_sweep(archive, (char *[]){third, NULL}, &err), err);
    require_ok(archive_verify(archive, third, origin, &err), err);
    require_restores(third);

    resize("disk", MIB(6) + 3);
    require_restores(put(third));
}

TEST_BOTH(only_what_differs_from_the_origin_is_sent)
{
    change_a_disk_in_every_way();
}

TEST_BOTH(an_origin_works_under_encryption)
{
    use_key(KEY);
    change_a_disk_in_every_way();
}

TEST(archive_btrfs, only_what_differs_from_the_origin_is_sent)
{
    use_btrfs("loop,nodatacow");
    change_a_disk_in_every_way();
}

TEST(archive_btrfs, shared_blocks_are_not_read_and_come_back_shared)
{
    skip_if_emulated("qemu-user lacks the ioctl that shares a range of blocks");
    use_btrfs("loop,nodatacow");
    use_origin();
    put(NULL); /* Reads the origin, for its digest. */
    write_noise("disk", MIB(1), 1);
    int64_t before = bytes_read();
    const char *receipt = put(NULL);
    require(bytes_read() - before < MIB(4)); /* The changed chunk, the origin's, and the one where that ends. */
    require_restores(receipt);

    cleanup_close int fetched = open_in(target, "disk", O_RDONLY), fd = open_in(source, ORIGIN, O_RDONLY);
    require(extents_comparable(fetched, fd));
    for (int i = 0; i < 12; i++)
        require_int(extents_shared(fetched, fd, MIB(i), MIB(1)), i != 1 && i != 8 && i != 9);
}

TEST(archive_btrfs, blocks_shared_from_another_offset_are_not_mistaken)
{
    use_btrfs("loop,compress-force=zstd");
    cleanup_buf struct buf text = {0};
    pattern_append(&text, 0, MIB(2));
    write_at(ORIGIN, 0, buf_data(&text), text.size);
    write_noise(ORIGIN, MIB(2), MIB(2));
    descend_from_origin();
    cleanup_close int from = open_in(source, ORIGIN, O_RDONLY), to = open_in(source, "disk", O_WRONLY);
    require_int(copy_file_range(from, &(off_t){KIB(4)}, to, &(off_t){0}, KIB(4), 0), KIB(4));
    require_int(copy_file_range(from, &(off_t){MIB(3)}, to, &(off_t){MIB(2)}, MIB(1), 0), MIB(1));
    require_restores(put(NULL));
    require_int(usage.content_bytes, MIB(2));
}

static void require_origin_refused(const char *receipt, int code)
{
    require_int(archive_verify(archive, receipt, origin, &err), -code);
    require_int(get(receipt), -code);
    require(strstr(err.message, origin_digest));
    require_int(rmdir(target), 0); /* Nothing was written. */
    char *another = NULL;
    if (origin)
        require_int(archive_put(archive, source, NULL, origin, &another, &usage, &err), -code);
}

TEST(archive, a_missing_or_different_origin_is_refused)
{
    use_directory();
    use_origin();
    write_noise("memory", 0, 10);
    const char *receipt = put(NULL);
    write_at(ORIGIN, MIB(9), "x", 1);
    require_origin_refused(receipt, EMEDIUMTYPE);
    write_at(ORIGIN, MIB(9), "", 1);
    require_restores(receipt);
    require_int(unlink(origin_path), 0);
    require_origin_refused(receipt, ENOMEDIUM);
    origin = NULL;
    require_origin_refused(receipt, ENOMEDIUM);

    require_int(mkdir(target, 0700), 0);
    require_ok(archive_get(archive, receipt, NULL, "memory", target, &err), err);
    require_restores(put(receipt));
}

static bool index_shows(const char *receipt, const char *words)
{
    struct receipt names = parsed(receipt);
    cleanup_codec struct codec codec = {0};
    cleanup_buf struct buf record = read_object(names.index), text = {0};
    require_ok(codec_decode(&codec, names.index, buf_data(&record), record.size, MIB(1), &text, &err), err);
    return strstr(buf_string(&text), words);
}

TEST(archive, a_copy_that_takes_nothing_from_an_origin_stays_version_1)
{
    use_directory();
    use_origin();
    require(index_shows(put(NULL), "\"version\":2"));
    resize("disk", 0);
    write_noise("disk", 0, 100);
    const char *receipt = put(NULL);
    require(index_shows(receipt, "\"version\":1") && !index_shows(receipt, "origin"));
    require_int(unlink(origin_path), 0);
    require_restores(receipt);
}

TEST(archive, holes_are_neither_read_nor_written)
{
    use_directory();
    resize("memory.img", GIB(64));
    write_noise("memory.img", GIB(3), KIB(4));
    int64_t before = bytes_read();
    const char *receipt = put(NULL);
    require(bytes_read() - before < MIB(2));
    require_restores(receipt);
    cleanup_close int fd = open_in(target, "memory.img", O_RDONLY);
    struct stat st;
    require(fstat(fd, &st) == 0 && st.st_blocks * 512 < KIB(64));
}

TEST(archive_directory, objects_are_private)
{
    use_directory();
    require_int(access(objects, F_OK), -1);
    cleanup_free char *name = object_name(node, parsed(put(NULL)).index);
    cleanup_close int fd = open_in(objects, name, O_RDONLY);
    struct stat st;
    require(fstat(fd, &st) == 0 && (st.st_mode & 0777) == 0600);
}

TEST(archive, bad_options_are_refused)
{
    use_directory();
    options.key_file = key_path;
    require_int(reopen(), -ENOENT);
    for (const char *const *key = (const char *const[]){"", "abcd", "z" OTHER_KEY "z", OTHER_KEY "00", NULL}; *key;
         key++) {
        require_ok(file_write(AT_FDCWD, key_path, 0600, *key, &err), err);
        require_int(reopen(), -EINVAL);
    }

    const struct archive_options good = {NULL, "http://127.0.0.1:1", "bucket", NULL, NULL, "id", "hush", NULL, "node"};
    const struct {
        const char **option, *value;
    } cases[] = {
        {&options.node, ".."},       {&options.bucket, NULL},          {&options.bucket, "a/b"},
        {&options.endpoint, NULL},   {&options.endpoint, "127.0.0.1"}, {&options.endpoint, "http://a:hush@127.0.0.1"},
        {&options.prefix, "a/../b"}, {&options.region, "a:b"},         {&options.secret_access_key, ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        options = good;
        require_ok(reopen(), err);
        *cases[i].option = cases[i].value;
        require_int(reopen(), -EINVAL);
        require(!strstr(err.message, "hush"));
    }
}

static int parse_index_with(const char *name, int number, int pack, int offset)
{
    cleanup_free char *text =
        xasprintf("{\"version\":1,\"packs\":[{\"name\":\"%032d.pack\",\"size\":20,\"stamp\":\"\"}],"
                  "\"files\":[{\"name\":\"%s\",\"size\":5,\"chunks\":[[%d,\"%064d\",%d,%d,10]]}]}",
                  0, name, number, 0, pack, offset);
    cleanup_index struct index index = {0};
    return index_parse(text, strlen(text), &index, &err);
}

TEST(archive, an_index_is_validated)
{
    require_ok(parse_index_with("disk", 0, 0, 10), err);
    for (const char *const *name = (const char *const[]){"", ".", "..", "../a", "/a", "a\\u0000", NULL}; *name; name++)
        require_int(parse_index_with(*name, 0, 0, 0), -EBADMSG);
    require_int(parse_index_with("disk", 1, 0, 0), -EBADMSG);
    require_int(parse_index_with("disk", -1, 0, 0), -EBADMSG);
    require_int(parse_index_with("disk", 0, 1, 0), -EBADMSG);
    require_int(parse_index_with("disk", 0, 0, 11), -EBADMSG);
}

static int parse_index_with_origin(int version, int file, const char *spans)
{
    cleanup_free char *text =
        xasprintf("{\"version\":%d,\"packs\":[{\"name\":\"%032d.pack\",\"size\":20,\"stamp\":\"\"}],"
                  "\"files\":[{\"name\":\"disk\",\"size\":5000000,\"chunks\":[[2,\"%064d\",0,0,10]]}],"
                  "\"origin\":{\"file\":%d,\"digest\":\"%064d\",\"spans\":[%s]}}",
                  version, 0, 0, file, 0, spans);
    cleanup_index struct index index = {0};
    return index_parse(text, strlen(text), &index, &err);
}

TEST(archive, an_origin_in_an_index_is_validated)
{
    static const char *const bad[] = {
        "", "[0,0]", "[-1,1]", "[3,3]", "[0,3]", "[2,1]", "[3,1],[0,1]", "[0,2],[1,1]", "[1,9223372036854775807]",
    };
    require_ok(parse_index_with_origin(2, 0, "[0,2],[3,2]"), err);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        require_int(parse_index_with_origin(2, 0, bad[i]), -EBADMSG);
    require_int(parse_index_with_origin(2, 1, "[0,1]"), -EBADMSG);
    require_int(parse_index_with_origin(3, 0, "[0,1]"), -ENOTSUP);
}

/* Never change these bytes: they stand for the snapshots that users have. */
TEST(archive, version_1_still_opens)
{
    static const char receipt[] =
        "{\"version\":1,\"node\":\"old\",\"key\":\"a9714648d778c818\",\"index\":\"a88110fd581c9493013b"
        "a4333baf365b.index\",\"size\":211,\"digest\":\"f16700e49daa8c6636fd758a91618c3e86c3b17"
        "f7ceed638c97d83ed870c7724\",\"packs\":[\"95ecf2c50cec217d9ebd295ac7942132.pack\"]}";
    static const char index[] =
        "ytFOVGPoxUFAtv6EtUPdg3WyHFad6XLKEER6SPxrWk5vi1T8kbf0UrIRG+EdOt9I6SbXIPg19pkc93Kwe2AfQO9+PvCd8PmKDjkt"
        "xM6//JSBanU3oWvV3b4AyA+gNESWoFd7p96sbZOposglwECUEwtMkE+VkkiEM9NxsuutsXx1/H6Lt6Ch8eER1kKEQP4VdnwgROWL"
        "3pWs9DAnklMehRcOa34aFO2jcyncHDiabth9Ybbl3AkA5AmMoxNh4mXa1fN4rihk6s/k4RrDzlIMqyGJEw==";
    static const char pack[] = "tKWd0S4NN7S3ALeJAYViXTSyvFBJehYqt471c9yD2gtMyt5zF40nnqM=";
    const char *stored[] = {index, pack};
    use_directory();
    TEXT_COPY(node, "old");
    use_key(KEY);
    struct receipt names = parsed(receipt);
    for (size_t i = 0; i < ARRAY_SIZE(stored); i++) {
        cleanup_buf struct buf content = {0};
        require_int(base64_decode(&content, stored[i], strlen(stored[i])), 0);
        replace_object(i ? names.packs[0] : names.index, buf_data(&content), content.size);
    }
    write_at("disk", MIB(3), "kept", 4);
    require_restores(receipt);
}

TEST(archive_s3, a_sweep_turns_pages)
{
    use_s3();
    char leaf[LEAF_SIZE];
    for (int i = 0; i < 1010; i++)
        replace_object(leaf_new("pack", leaf), "", 0);
    require_int(count_objects(), 1010);
    require_ok(archive_sweep(archive, NULL, &err), err);
    require_int(count_objects(), 0);
}

TEST(archive_s3, a_sweep_aborts_unfinished_uploads)
{
    use_s3();
    static const char data[MIB(9)];
    char leaf[LEAF_SIZE];
    const struct backend_type *type = archive->backend->type;
    cleanup_free char *name = object_name(node, leaf_new("pack", leaf));
    CLEANUP(upload_end) struct upload *upload = NULL;
    require_ok(type->begin(archive->backend, name, sizeof(data), &upload, &err), err);
    require_ok(type->append(upload, data, sizeof(data), &err), err);
    require_ok(archive_sweep(archive, NULL, &err), err);
    require_int(type->finish(upload, &err), -ENOENT);
}

TEST(archive_s3, wrong_credentials_are_named_as_the_cause)
{
    use_s3();
    char *receipt = put(NULL);
    options.secret_access_key = "hush-hush";
    require_ok(reopen(), err);
    require_int(archive_probe(archive, &err), -EACCES);
    require(strstr(err.message, "SignatureDoesNotMatch") && !strstr(err.message, "hush"));
    require_int(get(receipt), -EACCES);
    require_int(archive_put(archive, source, receipt, NULL, &receipt, &usage, &err), -EACCES);
    require_int(archive_sweep(archive, NULL, &err), -EACCES);
}

TEST(archive, an_unreachable_service_fails_soon)
{
    cleanup_close int fd = use_own_port();
    int64_t start = clock_monotonic();
    require_int(archive_probe(archive, &err), -EAGAIN);
    require(clock_monotonic() - start < SECONDS(5));
    require(strstr(err.message, options.endpoint) && !strstr(err.message, "hush"));
    char *receipt = NULL;
    require_int(archive_put(archive, source, NULL, NULL, &receipt, &usage, &err), -EAGAIN);
    require_int(close(take_fd(&fd)), 0);
}

struct script {
    int listener;
    const char *const *replies; /* One for each connection. Past the last, the archive is cancelled. */
};

static void *follow_script(void *context)
{
    struct script *script = context;
    for (const char *const *reply = script->replies;; reply++) {
        cleanup_close int fd = accept4(script->listener, NULL, NULL, SOCK_CLOEXEC);
        if (*reply)
            write_all(fd, *reply, strlen(*reply));
        else
            archive_cancel(archive);
        if (*reply)
            shutdown(fd, SHUT_WR);
        for (char request[4096]; read(fd, request, sizeof(request)) > 0;)
            continue;
        if (!*reply)
            return NULL;
    }
}

TEST(archive, passing_failures_are_retried_and_a_stall_can_be_cancelled)
{
    static const char *const replies[] = {
        "HTTP/1.1 503 Slow Down\r\nConnection: close\r\n\r\n",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 99\r\n\r\n<ListBu",
        "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<ListBucketResult/>",
        NULL,
    };
    cleanup_close int fd = use_own_port();
    require_int(listen(fd, 4), 0);
    struct script script = {fd, replies};
    pthread_t thread;
    require_int(pthread_create(&thread, NULL, follow_script, &script), 0);
    require_int(count_objects(), 0);
    int64_t start = clock_monotonic();
    require_int(archive_sweep(archive, NULL, &err), -ECANCELED);
    require(clock_monotonic() - start < SECONDS(5));
    require_int(pthread_join(thread, NULL), 0);
}
