/* Finding Firecracker, and fetching it from a server on the loopback. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/command.h"
#include "common/file.h"
#include "engine/id.h"
#include "firecracker/release.h"
#include "support.h"

static struct error err;
static char url[64], checksum[DIGEST_SIZE];
static const struct release_source source = {url, checksum};

/* The test runs in its scratch directory, with a PATH that has no Firecracker even if this host does. */
static void set_up(void)
{
    require(chdir(scratch_path("")) == 0);
    require_ok(command_run((const char *[]){"sh", "-ec", "mkdir bin; ln -s $(command -v gzip) bin", NULL}, &err), err);
    setenv("PATH", scratch_path("bin"), 1);
    setenv("no_proxy", "*", 1);
    unsetenv("ALCOVE_FIRECRACKER");
}

static void shell(const char *script)
{
    cleanup_free char *whole = xasprintf("PATH=/usr/bin:/bin; %s", script);
    require_ok(command_run((const char *[]){"sh", "-ec", whole, NULL}, &err), err);
}

static void install(const char *directory)
{
    cleanup_free char *script =
        xasprintf("mkdir -p %s; cd %s; touch firecracker jailer; chmod +x firecracker jailer", directory, directory);
    shell(script);
}

/* Where it was found, within the scratch directory; or NULL. */
static const char *find(const char *directory, bool obtain)
{
    static char *found;
    free(TAKE(found));
    release_find_from(&source, directory, "cache", obtain, &found, &err);
    cleanup_free char *here = getcwd(NULL, 0);
    return startswith(found, here);
}

/* Refuses connections until it listens. */
static int reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    require(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) == 0);
    snprintf(url, sizeof(url), "http://127.0.0.1:%d/release.tgz", ntohs(address.sin_port));
    return fd;
}

/* Answers one request with each of these heads and the archive, and then is gone. */
static void serve(const char *const *heads)
{
    shell("v=v" RELEASE_VERSION "-x86_64; mkdir -p release-$v; for name in firecracker jailer snapshot-editor; do "
          "echo $name >release-$v/$name-$v; done; tar -czf archive release-$v");
    require_ok(digest_of_file("archive", checksum, &err), err);
    cleanup_close int listener = reserve_port();
    require(listen(listener, 1) == 0);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid > 0)
        return;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char archive[4096], request[4096];
    ssize_t size = read(open("archive", O_RDONLY), archive, sizeof(archive));
    for (; *heads; heads++) {
        cleanup_close int fd = accept(listener, NULL, NULL);
        if (size < 0 || read(fd, request, sizeof(request)) <= 0)
            break;
        dprintf(fd, "HTTP/1.0 %s\r\n\r\n", *heads);
        write_all(fd, archive, (size_t)size);
    }
    _exit(0);
}
#define SERVE(...) serve((const char *[]){__VA_ARGS__, NULL})

static void require_failure(const char *reason)
{
    cleanup_strv char **left = NULL;
    require_text(find(NULL, true), NULL);
    require(strstr(err.message, reason) && strstr(err.message, url));
    require(strstr(err.message, "Put its two programs in cache/firecracker/" RELEASE_VERSION ", named "));
    require_ok(dir_list(AT_FDCWD, "cache/firecracker", &left, &err), err);
    require_int(strv_length(left), 0);
}

TEST(release, each_place_outranks_the_next)
{
    set_up();
    require_text(find(NULL, false), NULL);
    require(startswith(err.message, "Firecracker is not installed yet, ") && strstr(err.message, ". Put "));
    install("bin");
    require_text(find(NULL, false), "/bin");
    install("cache/firecracker/" RELEASE_VERSION);
    require_text(find("", false), "/cache/firecracker/" RELEASE_VERSION);
    install("named");
    setenv("ALCOVE_FIRECRACKER", "named", 1);
    require_text(find(NULL, false), "/named");
    install("own");
    require_text(find("own", false), "/own");
}

TEST(release, a_choice_that_does_not_work_is_not_replaced)
{
    set_up();
    install("bin");
    install("own");
    shell("chmod -x own/jailer");
    require_text(find("own", true), NULL);
    require_text(err.message, "own/jailer is not an executable file");
    setenv("ALCOVE_FIRECRACKER", "nowhere", 1);
    require_text(find(NULL, true), NULL);
    require_text(err.message, "ALCOVE_FIRECRACKER: nowhere/firecracker: No such file or directory");
}

TEST(release, is_fetched_once_through_a_redirect)
{
    set_up();
    SERVE("302 Found\r\nLocation: /elsewhere", "200 OK");
    shell("mkdir -p cache/firecracker/" RELEASE_VERSION ".new/leftover cache/firecracker/" RELEASE_VERSION "/damaged");
    for (int i = 0; i < 2; i++)
        require_text(find(NULL, true), "/cache/firecracker/" RELEASE_VERSION);
    shell("cd cache/firecracker; [ \"$(echo * */*; cat */jailer)\" = '" RELEASE_VERSION " " RELEASE_VERSION
          "/firecracker " RELEASE_VERSION "/jailer\njailer' ]");
}

TEST(release, another_archive_is_refused)
{
    set_up();
    SERVE("200 OK");
    checksum[0] = checksum[0] == '0' ? '1' : '0';
    require_failure("the download's SHA-256 is ");
}

TEST(release, an_error_page_is_no_archive)
{
    set_up();
    SERVE("404 Not Found");
    require_failure("404");
}

TEST(release, offline_it_says_at_once_where_to_put_one)
{
    set_up();
    cleanup_close int closed = reserve_port();
    require(closed >= 0);
    int64_t start = clock_monotonic();
    require_failure("cannot fetch Firecracker: ");
    require(clock_monotonic() - start < SECONDS(5));
}
