/* What a start would refuse in settings that could be read. None of this touches the data or a running server. */
#pragma once

#include "server/address.h"
#include "server/site.h"

/* If no runtime has been chosen yet, it goes by whether the host has KVM at all. */
int config_check(const struct config *config, struct error *err);
/* The part of that which says where to listen. */
int config_check_listener(const struct config *config, const struct site *site, struct address *ret, struct error *err);
/* For a cluster's node. Gives the address on which it listens for the others. */
int config_check_cluster(const struct config *config, struct address *ret, struct error *err);
int config_check_advertised(const char *text, struct error *err);
