/* Warm pools: guests that are prepared ahead of time, so that a create only has to claim one. They are anonymous, have
 * no record, and end with the server. Any trouble with them makes a create slower, and never makes it fail.
 *
 *     demand.c   remembers what has been asked for lately
 *     rules.c    keeps what tenants have ordered
 *     plan.c     works out from both which pools there should be, and how large
 *     tend.c     decides when to start a guest or end one, to get there
 *     members.c  prepares the guests, hands them out and ends them
 *
 * Loop thread only. */
#pragma once

#include "engine/runtime.h"

struct engine;
struct operation;
struct warm_rule;

int warm_open(struct engine *engine, struct error *err);
/* Once the engine has wound down. */
void warm_close(struct engine *engine);

/* For a create that a warm guest could serve: with its template as it named that, and 0 for the template's size. */
void warm_note_demand(struct engine *engine, const char *tenant, const char *template, const struct resources *size);
/* Puts these in force, as the store has them. */
void warm_merge_rules(struct engine *engine, const struct warm_rule *rules, size_t count);
/* Says that a template may now mean another release. */
void warm_review(struct engine *engine);
/* Gives an operation that has been admitted a warm guest if one fits, or else perhaps a spare disk. */
void warm_take(struct operation *operation);

/* Ends all warm guests, and starts none for a while. Returns whether there were any. */
bool warm_give_way(struct engine *engine);
/* Whether some that had to give way have yet to end. */
bool warm_is_leaving(const struct engine *engine);
/* Whether one is being prepared. */
bool warm_is_preparing(const struct engine *engine);
/* Whether there is none, also none on its way in or out. */
bool warm_is_empty(const struct engine *engine);
size_t warm_count(const struct engine *engine);
int64_t warm_memory_mib(const struct engine *engine);
/* Whether any has more memory than a bare container. */
bool warm_holds_memory(const struct engine *engine);
