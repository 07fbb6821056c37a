#include "envd/files/replay.h"

#include <pthread.h>
#include <search.h>
#include <sys/queue.h>

#define DIGITS 32 /* Of a digest, these are plenty. */

struct replay {
    char key[DIGITS + 1], fingerprint[DIGITS + 1]; /* The key comes first, for compare_keys(). */
    bool running, kept;
    int code;
    char *message;
    int64_t finished_at;
    TAILQ_ENTRY(replay) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_ended = PTHREAD_COND_INITIALIZER;
static void *by_key;                                                     /* A tsearch() tree. */
static TAILQ_HEAD(, replay) finished = TAILQ_HEAD_INITIALIZER(finished); /* Oldest first. */
static size_t count;

static int compare_keys(const void *a, const void *b)
{
    return strncmp(a, b, DIGITS);
}

static struct replay *find(const char *key)
{
    struct replay **found = tfind(key, &by_key, compare_keys);
    return found ? *found : NULL;
}

static bool is_replayed(const struct replay *replay, int64_t now)
{
    return replay->kept && now - replay->finished_at < REPLAY_TIME;
}

static void forget(struct replay *replay)
{
    TAILQ_REMOVE(&finished, replay, link);
    tdelete(replay, &by_key, compare_keys);
    count--;
    free(replay->message);
    free(replay);
}

/* For room, a binding may end early. An outcome never does, or a retried append could write twice. */
static void expire(int64_t now)
{
    for (struct replay *oldest = TAILQ_FIRST(&finished), *next; oldest; oldest = next) {
        if (now - oldest->finished_at < BINDING_TIME && (count < REPLAYS_MAX || is_replayed(oldest, now)))
            return;
        next = TAILQ_NEXT(oldest, link);
        forget(oldest);
    }
}

static int begin(const char *key, const char *fingerprint, int64_t now, struct replay **ret, struct error *err)
{
    expire(now);
    struct replay *replay;
    while ((replay = find(key)) && replay->running)
        pthread_cond_wait(&one_ended, &lock);

    if (replay && compare_keys(replay->fingerprint, fingerprint) != 0)
        return error_say(err, ENOTUNIQ, "the idempotency key was used for another request");
    if (replay && is_replayed(replay, now))
        return replay->code != 0 ? error_say(err, replay->code, "%s", replay->message) : 0;
    if (replay)
        forget(replay);
    if (count == REPLAYS_MAX)
        return error_say(err, ENOBUFS, "the sandbox has had %d changes of files within a minute", REPLAYS_MAX);

    replay = xzalloc(sizeof(*replay));
    TEXT_COPY(replay->key, key);
    TEXT_COPY(replay->fingerprint, fingerprint);
    replay->running = true;
    tsearch(replay, &by_key, compare_keys);
    count++;
    *ret = replay;
    return 1;
}

int replay_begin(const char *key, const char *fingerprint, int64_t now, struct replay **ret, struct error *err)
{
    if (!key || !fingerprint)
        return error_say(err, EINVAL, "the request has no idempotency key");
    pthread_mutex_lock(&lock);
    int r = begin(key, fingerprint, now, ret, err);
    pthread_mutex_unlock(&lock);
    return r;
}

void replay_end(struct replay *replay, bool kept, const struct error *failure, int64_t now)
{
    pthread_mutex_lock(&lock);
    replay->running = false;
    replay->kept = kept;
    replay->finished_at = now;
    if (kept && failure) {
        replay->code = failure->code;
        replay->message = xstrdup(failure->message);
    }
    TAILQ_INSERT_TAIL(&finished, replay, link);
    pthread_cond_broadcast(&one_ended);
    pthread_mutex_unlock(&lock);
}
