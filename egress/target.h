/* Destinations as people write them: an address, a range, a name, "*.name" or "*", each with ":port" or ":from-to" if
 * wanted. Addresses are IPv4, in host byte order. */
#pragma once

#include "common/json.h"

#define HOST_NAME_SIZE 254
#define ADDRESS_TEXT_SIZE 16
#define TARGETS_MAX 1024

enum target_kind {
    TARGET_RANGE,
    TARGET_NAME,
    TARGET_BELOW,  /* Names that end in `name`, which is empty or begins with a dot. */
    TARGET_NOTHING /* An IPv6 range, which no guest can reach. */
};

struct target {
    enum target_kind kind;
    uint32_t address, mask;
    char *name;
    uint16_t first_port, last_port;
};

struct targets {
    struct target *items;
    size_t count;
};

/* An error names the text. */
int target_parse(const char *text, struct target *ret, struct error *err);
void target_done(struct target *target);
bool target_has_port(const struct target *target, uint16_t port);
bool target_has_all_ports(const struct target *target);
/* `name` must be in the form that host_name_parse() gives, or NULL. */
bool target_has_name(const struct target *target, const char *name);
/* An address of 0 stands for one that is not known, which only 0.0.0.0/0 has. */
bool target_has_address(const struct target *target, uint32_t address);

/* Adds those of an array of strings, which may be NULL. */
int targets_add(struct targets *targets, const json_t *texts, struct error *err);
void targets_done(struct targets *targets);
/* Whether one has the port, and the name or the address. */
bool targets_have(const struct targets *targets, const char *name, uint32_t address, uint16_t port);
/* Whether one has the name, on some port. With NULL, whether one is a name or a wildcard at all. */
bool targets_have_name(const struct targets *targets, const char *name);

/* Lowercases a name and drops a final dot. Fails for anything else than labels of letters, digits, "-" and "_". */
int host_name_parse(const char *text, size_t size, char ret[static HOST_NAME_SIZE]);
int ipv4_parse(const char *text, uint32_t *ret);
char *ipv4_format(uint32_t address, char text[static ADDRESS_TEXT_SIZE]);

/* Whether it has the form "<port>-<id>.<host>" of a sandbox's public name. */
bool name_is_public(const char *name, const char *host);

/* "name:port" or "address:port". */
struct endpoint {
    char host[HOST_NAME_SIZE];
    uint32_t address; /* 0 if the host is a name. */
    uint16_t port;
};

/* With a default of 0, the port must be given. */
int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *ret, struct error *err);
