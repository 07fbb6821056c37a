/* A pool should hold as many guests as have lately been asked for at once, since it refills between bursts. A burst is
 * the creates of two successive seconds. Of past bursts only those matter that no later one has equalled, so they are
 * kept as a descending stair, whose top is the demand. */
#include "common/clock.h"
#include "engine/warm/internal.h"

#define DEMANDS_MAX 256
#define HOUR SECONDS(3600)

struct peak {
    int64_t creates, at;
};

static struct peak *top_peak(const struct demand *demand)
{
    return demand->peaks.size > 0 ? (void *)buf_data(&demand->peaks) : NULL;
}

int64_t demand_burst(const struct demand *demand)
{
    return top_peak(demand) ? top_peak(demand)->creates : 0;
}

static void demand_free(struct warm *warm, struct demand *demand)
{
    TAILQ_REMOVE(&warm->demands, demand, link);
    warm->demand_count--;
    buf_done(&demand->peaks);
    free(demand->template);
    free(demand);
}

static struct demand *find_or_add(struct warm *warm, const char *tenant, const char *template,
                                  const struct resources *size)
{
    struct demand *demand;
    TAILQ_FOREACH(demand, &warm->demands, link)
        if (streq(demand->template, template) && streq(demand->tenant, tenant) &&
            memcmp(&demand->size, size, sizeof(*size)) == 0)
            break;
    if (demand) {
        TAILQ_REMOVE(&warm->demands, demand, link);
    } else {
        if (warm->demand_count == DEMANDS_MAX)
            demand_free(warm, TAILQ_LAST(&warm->demands, demand_list));
        demand = xzalloc(sizeof(*demand));
        *demand = (struct demand){.template = xstrdup(template), .size = *size};
        TEXT_COPY(demand->tenant, tenant);
        warm->demand_count++;
    }
    TAILQ_INSERT_HEAD(&warm->demands, demand, link);
    return demand;
}

static void add_peak(struct demand *demand, struct peak peak)
{
    size_t count = demand->peaks.size / sizeof(peak);
    while (count > 0 && top_peak(demand)[count - 1].creates <= peak.creates)
        count--;
    demand->peaks.size = count * sizeof(peak);
    buf_append(&demand->peaks, &peak, sizeof(peak));
}

void warm_note_demand(struct engine *engine, const char *tenant, const char *template, const struct resources *size)
{
    if (engine->options.warm.max == 0)
        return;
    struct demand *demand = find_or_add(engine->warm, tenant, template, size);
    int64_t now = clock_monotonic(), second = now / SECONDS(1), before = demand_burst(demand);
    if (second != demand->second) {
        demand->in_second_before = second == demand->second + 1 ? demand->in_second : 0;
        demand->in_second = 0;
        demand->second = second;
    }
    demand->in_second++;
    add_peak(demand, (struct peak){MIN(demand->in_second + demand->in_second_before, engine->options.warm.max), now});
    if (!demand->repeated || demand_burst(demand) != before)
        warm_review(engine);
    demand->repeated = before > 0;
}

int64_t demands_age(struct engine *engine)
{
    int64_t sleep = INT64_MAX, oldest = clock_monotonic() - SECONDS(engine->options.warm.idle_seconds);
    for (struct demand *demand = TAILQ_FIRST(&engine->warm->demands), *next; demand; demand = next) {
        next = TAILQ_NEXT(demand, link);
        while (top_peak(demand) && top_peak(demand)->at <= oldest)
            buf_consume(&demand->peaks, sizeof(struct peak));
        if (top_peak(demand))
            sleep = MIN(sleep, top_peak(demand)->at - oldest);
        else
            demand_free(engine->warm, demand);
    }
    return sleep;
}

void demands_forget(struct warm *warm, const struct warm_pool *pool)
{
    for (struct demand *demand = TAILQ_FIRST(&warm->demands), *next; demand; demand = next) {
        next = TAILQ_NEXT(demand, link);
        if (!pool || demand->pool == pool)
            demand_free(warm, demand);
    }
}

void demand_count_create(struct warm_pool *pool)
{
    int64_t number = clock_monotonic() / HOUR;
    struct hour *hour = &pool->hours[number % DAY_HOURS];
    *hour = (struct hour){number, hour->number == number ? hour->creates + 1 : 1};
}

int64_t demand_of_day(const struct warm_pool *pool, int64_t *sleep)
{
    int64_t now = clock_monotonic(), creates = 0;
    for (const struct hour *hour = pool->hours; hour < pool->hours + DAY_HOURS; hour++) {
        int64_t left = (hour->number + DAY_HOURS) * HOUR - now;
        if (hour->creates > 0 && left > 0) {
            creates += hour->creates;
            *sleep = MIN(*sleep, left);
        }
    }
    return creates;
}
