/* What somebody who wrote an unknown key may have meant. */
#pragma once

/* One of its `siblings`, which are the names that may stand there; or the whole name of a key or a section elsewhere;
 * or NULL. Allocated. */
char *config_nearest(const char *word, char *const *siblings);
