/* Guests' datagrams. */
#pragma once

/* Takes a transparent socket in the hub that reports original destinations. */
void udp_listen(int fd);
