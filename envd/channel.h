/* envd's end of the channel to the host (protocol.h). */
#pragma once

/* Takes the listening socket. */
void channel_listen(int fd);
