/* Files travel as one tar stream through the sandbox's own tar, which keeps modes, times and links and needs no request
 * for each file. */
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/stat.h>

#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/remote.h"
#include "server/cli/tree.h"

#define COMPLAINT_MAX 400

/* Each takes a path. None gives it to tar, which would read escapes in it. */
#define SCRIPT_IS_DIRECTORY "[ -d \"$1\" ]"
#define SCRIPT_RECEIVE "cd \"$1\" 2>/dev/null || { echo \"cannot enter $1\" >&2; exit 1; }; exec tar -xof -"
#define SCRIPT_SEND                                                         \
    "if [ -d \"$1\" ]; then cd \"$1\" && exec tar -cf - .; "                \
    "elif [ -f \"$1\" ]; then exec tar -chf - -C /proc/self/fd 0 <\"$1\"; " \
    "else echo \"there is no file or directory $1\" >&2; exit 1; fi"

/* One end of a copy. */
struct end {
    char sandbox[ID_SIZE]; /* Empty for this machine. */
    char *path;
};

/* A script that runs in the sandbox. */
struct job {
    struct remote remote;
    struct buf complaint; /* The start of its standard error. */
    int status;           /* -1 until it has exited. */
    struct error failure; /* Of ours, in following it. */
};

static void end_done(struct end *end)
{
    free(end->path);
}

static void job_done(struct job *job)
{
    remote_done(&job->remote);
    buf_done(&job->complaint);
}

#define cleanup_end __attribute__((cleanup(end_done)))
#define cleanup_job __attribute__((cleanup(job_done)))

/* As for scp: a colon before any slash. */
static bool is_remote(const char *operand)
{
    return operand[strcspn(operand, ":/")] == ':';
}

static int end_parse(struct cli *cli, const char *operand, struct end *end, struct error *err)
{
    if (!is_remote(operand)) {
        end->path = xstrdup(operand);
        return 0;
    }
    const char *path = strchr(operand, ':') + 1;
    cleanup_free char *sandbox = xstrndup(operand, (size_t)(path - 1 - operand));
    path = startswith(path, "~/") ?: streq(path, "~") ? "" : path;
    end->path = xasprintf("%s%s", path[0] == '/' ? "" : isempty(path) ? "." : "./", path);
    return lookup_sandbox(cli->client, sandbox, end->sandbox, err);
}

static int job_start(struct job *job, struct cli *cli, const char *sandbox, const char *script, const char *path,
                     struct error *err)
{
    cleanup_json json_t *settings = json_pack("{s:s*}", "user", cli_option(cli, "user"));
    job->status = -1;
    return remote_start(&job->remote, cli->client, sandbox, (const char *[]){"/bin/sh", "-c", script, "sh", path, NULL},
                        settings, err);
}

/* Returns false if it has ended first. */
static bool job_await(struct job *job, enum remote_event wanted)
{
    while (job->status < 0 && job->failure.code == 0) {
        int number = 0;
        int event = remote_next(&job->remote, wanted == REMOTE_HUNGRY ? REMOTE_INPUT_READY : REMOTE_NO_INPUT, &number,
                                &job->failure);
        const struct buf *output = &job->remote.output;
        if (event == REMOTE_STDERR)
            buf_append(&job->complaint, buf_data(output), MIN(output->size, COMPLAINT_MAX - job->complaint.size));
        else if (event == REMOTE_SIGNALLED && number != SIGWINCH)
            error_format(&job->failure, EINTR, false, "interrupted");
        else if (event == REMOTE_EXITED)
            job->status = number;
        else if (event == (int)wanted)
            return true;
    }
    return false;
}

/* `result` is that of our own part. If the stream broke off, the script knows best why. */
static int job_finish(struct job *job, int result, struct error *err)
{
    if (result >= 0)
        job_await(job, REMOTE_EXITED);
    if (job->failure.code != 0)
        return error_say(err, job->failure.code, "%s", job->failure.message);
    if (job->status <= 0)
        return result;
    const char *text = buf_string(&job->complaint);
    return isempty(text) ? error_say(err, EIO, "in the sandbox: tar ended with status %d", job->status)
                         : error_say(err, EIO, "in the sandbox: %.*s", (int)strcspn(text, "\n"), text);
}

static la_ssize_t on_read(struct archive *in, void *data, const void **ret)
{
    struct job *job = data;
    while (job_await(job, REMOTE_STDOUT)) {
        *ret = buf_data(&job->remote.output);
        if (job->remote.output.size > 0)
            return (la_ssize_t)job->remote.output.size;
    }
    return job->failure.code != 0 ? -1 : 0;
}

static la_ssize_t on_write(struct archive *out, void *data, const void *bytes, size_t size)
{
    struct job *job = data;
    if (!job_await(job, REMOTE_HUNGRY))
        return -1;
    remote_write(&job->remote, bytes, size);
    return (la_ssize_t)size;
}

/* As cp does: into a directory under its own name, and otherwise as the destination. */
static int choose_place(const struct cli *cli, const char *source, const char *destination, bool is_directory,
                        char **ret_directory, char **ret_name, struct error *err)
{
    if (!is_directory &&
        (cli->operands[2] || isempty(strrchr(destination, '/') ? strrchr(destination, '/') + 1 : destination)))
        return error_say(err, ENOTDIR, "there is no directory '%s' to copy into", destination);
    cleanup_free char *named = xstrdup(is_directory ? source : destination), *above = xstrdup(destination);
    const char *name = basename(named);
    *ret_name = xstrdup(streq(name, "..") || streq(name, "/") ? "." : name);
    *ret_directory = xstrdup(is_directory ? destination : dirname(above));
    return 0;
}

static int download(struct cli *cli, const struct end *source, const char *destination, struct error *err)
{
    struct stat status;
    bool exists = stat(destination, &status) == 0;
    if (exists && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_say(err, EINVAL, "%s is neither a file nor a directory: use 'alcove shell' with cat", destination);
    cleanup_free char *real = exists ? realpath(destination, NULL) : NULL, *directory = NULL, *name = NULL;
    int r =
        choose_place(cli, source->path, real ?: destination, exists && S_ISDIR(status.st_mode), &directory, &name, err);
    if (r < 0)
        return r;
    cleanup_close int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return error_set(err, errno, "open %s", directory);

    cleanup_job struct job job = {0};
    r = job_start(&job, cli, source->sandbox, SCRIPT_SEND, source->path, err);
    if (r < 0)
        return r;
    cleanup_progress struct progress progress = progress_begin(name, 0);
    CLEANUP(archive_free) struct archive *in = archive_read_new();
    archive_read_support_format_tar(in);
    r = archive_read_open(in, &job, NULL, on_read, NULL) == ARCHIVE_OK
            ? tree_unpack(in, dir, name, &progress, err)
            : error_say(err, EPIPE, "the sandbox sent no archive");
    return job_finish(&job, r, err);
}

static int is_directory_there(struct cli *cli, const struct end *end, struct error *err)
{
    cleanup_job struct job job = {0};
    int r = job_start(&job, cli, end->sandbox, SCRIPT_IS_DIRECTORY, end->path, err);
    if (r >= 0)
        r = job_finish(&job, 0, err);
    return job.status >= 0 ? job.status == 0 : r;
}

static int upload(struct cli *cli, const char *source, const struct end *destination, bool into, struct error *err)
{
    cleanup_free char *directory = NULL, *name = NULL;
    cleanup_job struct job job = {0};
    int64_t size = 0;
    int r = tree_measure(source, &size, err);
    if (r >= 0)
        r = choose_place(cli, source, destination->path, into, &directory, &name, err);
    if (r >= 0)
        r = job_start(&job, cli, destination->sandbox, SCRIPT_RECEIVE, directory, err);
    if (r < 0)
        return r;

    cleanup_progress struct progress progress = progress_begin(name, size);
    CLEANUP(archive_free) struct archive *out = archive_write_new();
    archive_write_set_format_gnutar(out); /* Names are bytes in it, whatever the locale. */
    archive_write_set_bytes_per_block(out, REMOTE_CHUNK);
    archive_write_set_bytes_in_last_block(out, 1);
    archive_write_open(out, &job, NULL, on_write, NULL);
    r = tree_pack(source, name, out, &progress, err);
    if (r == -EPIPE && job.status == 0)
        r = 0; /* It has seen the end of the archive, and needs no padding. */
    if (r < 0)
        archive_write_fail(out); /* Or it would fill the file up with zeroes. */
    else
        remote_end_input(&job.remote);
    return job_finish(&job, r, err);
}

static int copy(struct cli *cli, struct error *err)
{
    char **last = cli->operands + strv_length(cli->operands) - 1;
    for (char **operand = cli->operands; operand < last; operand++)
        if (is_remote(*operand) == is_remote(*last))
            return cli_misuse(cli, err, "one side must be on this machine, and the other SANDBOX:PATH");
    cleanup_end struct end destination = {0};
    int r = end_parse(cli, *last, &destination, err);
    if (r >= 0 && is_remote(*last))
        r = is_directory_there(cli, &destination, err);
    bool into = r > 0;
    for (char **operand = cli->operands; r >= 0 && operand < last; operand++) {
        cleanup_end struct end source = {0};
        r = end_parse(cli, *operand, &source, err);
        if (r >= 0)
            r = is_remote(*last) ? upload(cli, source.path, &destination, into, err)
                                 : download(cli, &source, destination.path, err);
    }
    return MIN(r, 0);
}

const struct command copy_command = {
    .name = "copy",
    .summary = "Copy files and directories into a sandbox, or out of it",
    .run = copy,
    .flags = COMMAND_CLIENT | COMMAND_TENANT,
    .operands = "SOURCE... DESTINATION",
    .options = OPTIONS({"user", "NAME", "as whom in the sandbox, such as root"}),
    .details = "One side is SANDBOX:PATH, where a relative path starts at the user's home. If the destination is a "
               "directory, each source goes into it; otherwise it is the copy's name. A source that ends in '/.' "
               "stands for what is in it. The sandbox needs sh and tar.\n"
               "Of what comes out of a sandbox, devices and links that may lead outside the copy are left out, with a "
               "warning.\n"
               "  alcove copy ./project web:\n"
               "  alcove copy web:project/report.pdf .",
};
