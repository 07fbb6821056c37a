/* Tells systemd how the service is doing, as sd_notify(3) describes. Without systemd it does nothing. */
#pragma once

void notify_manager(const char *state);
