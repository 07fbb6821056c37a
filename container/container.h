/* The runtime for hosts without KVM: guests share the host's kernel, behind namespaces, cgroups and seccomp. */
#pragma once

#include "engine/runtime.h"

extern const struct runtime container_runtime;
