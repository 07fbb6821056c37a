/* What the host and envd say to each other. Old snapshots hold old envds, so a host must go on speaking every released
 * version: add to this, and change nothing.
 *
 * The host dials, and opens each connection with a hello. What follows depends on its kind.
 *
 * CONTROL  One line of JSON each way, then envd closes. A reply is {} or {"error": text}.
 *              {"op": "ping"}
 *              {"op": "claim", "hostname", "variables", "user", "workdir", "files", "start"}
 *                                                provision.h describes the files. "start", if present, is a shell
 *                                                command to leave running: {"command", "user", "workdir",
 *                                                "variables", "tag"}
 *              {"op": "init"}                    before the claim. If a VM's image has systemd, that becomes pid 1
 *                                                after the reply, and dials fail until it has started envd again
 *              {"op": "park", "drop"}            envd closes every link's socket, accepts no link, and stops the
 *                                                clock of commands' timeouts; with `drop`, the links end
 *              {"op": "open", "epoch", "fresh"}  envd accepts links of that epoch; with `fresh`, the old ones end
 *              {"op": "sync"}                    the reply comes when all that was written is on the disk
 *              {"op": "restrain", "on"}          while on, a write that needs room on the disk fails with ENOSPC
 *              {"op": "mount", "key", "path"}    in a VM, after any "init": mounts the volume that has this key
 *          "open", "init" and "claim" may also carry "time", in milliseconds since 1970, and "entropy", in lowercase
 *          hex. envd sets the clock and reseeds the kernel's generator before anything else. These two, "sync" and
 *          "restrain" do nothing in a container, where the kernel and the disk are the host's to look after.
 * HTTP     A link (common/link.h) that carries requests for E2B's endpoints, already authorised; and for
 *          the native API's file verbs, which the end of this file describes.
 * EVENTS   A link on which envd writes lines of JSON: {"log": {"level", "message", "fields"}} and {"metrics": {...}}.
 *          Metrics with "still": true are the last until the host opens a link, since nothing runs that could change
 *          them.
 * TUNNEL   A link to a TCP port of the guest. The host writes a struct envd_tunnel, and envd answers with one byte, an
 *          enum envd_answer. After ENVD_CONNECTED the link carries the connection. An envd from before this kind closes
 *          the socket without a word.
 *
 * For the native API, HTTP also carries Connect calls under /native/process/. A process has the "id" that the host gave
 * it, or else "pid_" and its pid. An "exit" is {"code", "signal", "timed_out", "at"}.
 *
 *     List     {"after", "limit"} gives {"processes": [{"id", "pid", "command", "cwd", "user", "tag"}], "more"}:
 *              the live ones, in the order of their ids. A long list ends before the limit
 *     Get      {"id"} gives {"process"}, with an "exit" once it has ended; or {}
 *     Signal   {"id", "signal"} gives the same
 *     Attach   A stream both ways. It opens with {"id", "after", "command", "retry"}. If there is no such process,
 *              the "command" starts it: {"argv", "variables", "cwd", "user", "timeout", "stdin", "terminal":
 *              {"cols", "rows"}}. With "retry", that happens only if envd is sure that it has not forgotten the
 *              process. envd sends {"start": {"pid", "after", "lost"}}, the output that follows "after" in
 *              ENVD_OUTPUT_FRAMEs, and {"exit"}. Meanwhile the host may send {"op", "seq"}, for "input" with "data",
 *              "signal" with "signal", "resize" with "terminal", and "close_stdin". Each gets {"done": op, "seq",
 *              "failure"}. After the op "leave" the stream ends, and the process does not wait for another.
 *
 * A hello with the name of a link that envd has continues that link. The epoch changes with every "open", so that a
 * connection dialled before a park cannot be taken for a new link after it. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define ENVD_MAGIC 0x414c4356U /* "ALCV" */
#define ENVD_PROTOCOL 1

/* The release of E2B's envd whose behaviour this one has. The SDKs switch features by it. */
#define ENVD_E2B_VERSION "0.6.13"
#define ENVD_PORT 49983
/* envd trusts the host to have checked requests for these paths, so no client's own may be relayed to them. */
#define ENVD_NATIVE_PREFIX "/native/"

/* In a VM, envd listens on this port of vsock. */
#define ENVD_VSOCK_PORT 1024
/* With this among the kernel's arguments a VM needs no disk and no network, and envd answers only "ping". */
#define ENVD_PROBE_ARGUMENT "alcove.probe"
#define ENVD_ENTROPY_MAX 512 /* Bytes. */

/* For a VM's volume it is envd that dials, and opens with the volume's key: any program of the guest's could dial. It
 * then sends the kernel's NFS calls, each a record of one fragment (RFC 5531, section 11), and waits for each reply. */
#define ENVD_VOLUME_KEY_SIZE 64 /* Lowercase hex digits. */
#define ENVD_RECORD_WHOLE 0x80000000U
#define ENVD_RECORD_MAX (260 << 10)

/* It follows from the key, and so stays the same in whichever sandbox a snapshot is restored. */
static inline uint32_t envd_volume_port(const char *key)
{
    char digits[9];
    snprintf(digits, sizeof(digits), "1%.7s", key);
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* This file covers the kernel's boot id, and a claim gives it a new one. */
#define ENVD_BOOT_ID "/dev/.alcove/boot_id"

#define ENVD_EVENT_MAX 4096
#define ENVD_METRICS_INTERVAL 5000

enum envd_kind {
    ENVD_CONTROL = 1,
    ENVD_HTTP = 2,
    ENVD_EVENTS = 3,
    ENVD_TUNNEL = 4
};

struct envd_hello { /* Big-endian. */
    uint32_t magic;
    uint16_t protocol, kind;
    uint32_t epoch, name;
};

#define ENVD_TUNNEL_LOOPBACK 1 /* Try the loopback, IPv4 and then IPv6, ahead of the address. */

struct envd_tunnel {  /* Big-endian. */
    uint32_t address; /* The guest's own. */
    uint16_t port, flags;
};

/* The flags of a Connect frame that holds this header, and then a piece of output. */
#define ENVD_OUTPUT_FRAME 0x10

struct envd_output { /* Big-endian. */
    uint64_t number; /* From 1, over both streams. */
    uint64_t stream; /* 1 or 2, as the process knows them. */
};

enum envd_answer {
    ENVD_CONNECTED = 1,
    ENVD_PORT_CLOSED = 2,
    ENVD_EXHAUSTED = 3 /* The guest is out of descriptors or memory. */
};

/* A file verb is a POST to the prefix and its name, with the native API's request for it. The host fills in "depth",
 * "parents" and "use_default_excludes", gives "since" as a time and "window" as a duration, both in milliseconds, and
 * adds the digests "key" and "fingerprint" where there is an idempotency key. The reply to "read" is the bytes. Any
 * other is lines of JSON:
 *
 *     stat, list        for each entry {"path", "type", "size", "mode", "time", "uid", "gid", "links", "target"}
 *     changes_enable, changes_disable
 *                       {"enabled", "observed", "retained", "cursor", "overflowed"}
 *     modified          that, and then for each path {"root", "path", "time", "kinds"}
 *     write, write_batch, mkdir, remove, rename
 *                       none
 *
 * A failure has its own status, and is {"errno": a name such as "ENOENT", "message"}. EKEYREJECTED is an unknown user,
 * ENOTUNIQ a key that another request has, and E2BIG a reply beyond these limits. */
#define ENVD_FILES_PREFIX ENVD_NATIVE_PREFIX "files/"
#define ENVD_FILES_FAILED 422
#define ENVD_FILES_REPLY_MAX (16 << 20)
#define ENVD_FILES_ENTRIES_MAX 10000
