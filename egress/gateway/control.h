/* Serves the server's requests (egress/wire.h). A gateway with no server and no guest ends. */
#pragma once

/* Takes the listening socket. */
void control_listen(int fd);
