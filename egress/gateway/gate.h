/* Decides on a guest's SYN before the hub's TCP sees it, so that the guest's connect() tells the truth. */
#pragma once

/* Takes the nflog socket, and the transparent listener. */
void gate_open(int log, int listener);
