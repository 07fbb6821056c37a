/* The gateway's TLS, towards guests and towards the world. Nothing is parsed until it is first needed. */
#pragma once

#include "common/tls.h"

/* The authority in its stored form, and the certificates that vouch for the world's servers. */
void trust_configure(const char *authority, const char *trusted);

/* Takes the stream, and answers on it as `name`, under the authority that guests trust. */
struct stream *trust_pose_as(struct stream *guest, const char *name);
/* Takes the stream, and speaks on it only once the server has proved to be `name`. `authorities` is PEM to go by in
 * place of the operator's, or NULL. */
struct stream *trust_verify(struct stream *server, const char *name, const char *authorities);
