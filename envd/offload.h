/* Work that may block runs off the loop, so that a slow disk or a huge tree holds up no other stream. */
#pragma once

#include "common/loop.h"

/* The part of a request's state that lets it outlive its client while a thread still uses it. */
struct offload {
    callback *work;    /* On a thread. */
    callback *done;    /* Then on the loop, unless the owner has been released. */
    callback *destroy; /* Frees the owner. */
    void *owner;
    bool busy, released;
};

void offload_start(struct offload *offload);
/* Destroys the owner, now or when the thread has finished with it. */
void offload_release(struct offload *offload);
