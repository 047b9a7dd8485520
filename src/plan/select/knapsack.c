#include "plan/select/knapsack.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The search takes this many items, and keeps this many partial choices. */
enum { CORE_ITEMS = 512, MAX_STATES = 512 };
/* Where the search cannot take every item, one whose step is over this share of the capacity is
 * tried at each of its offers, to this depth. */
enum { LARGE_SHARE = 500, MAX_PINNED = 2 };
/* Among this many items, the search is left out if it could save under this share of the cost. */
enum { VAST_ITEMS = 8192 };
#define NEGLIGIBLE_GAIN 0.005
/* Worths are sorted by the leading bits of their floats, which is to within 0.4%. */
enum { RANK_SHIFT = 15, RANKS = 1 << (31 - RANK_SHIFT) };
/* Topping up tries pairs among at most this many offers; more than that have fine enough steps. It
 * may add this share of the cost, which is less than costs are known to. */
enum { MAX_PAIRED = 2048 };
#define TOP_UP_COST 0.02

typedef struct {
    uint64_t bytes;
    float cost;
    float worth; /* saved for each byte since the hull's last corner; 0 off the hull */
} ParetoPoint;

struct Knapsack {
    size_t count;
    size_t *starts; /* of each item's rungs, whose bytes rise and costs fall; and of the next's */
    ParetoPoint *rungs;
    uint8_t *labels;
    KnapsackTotal smallest, cheapest;
    uint64_t *by_rank; /* the bytes of all steps along the hulls, by their worth */
};

static uint32_t rank_of(float worth)
{
    uint32_t bits;
    memcpy(&bits, &worth, sizeof bits);
    return bits >> RANK_SHIFT;
}

Knapsack *knapsack_new(size_t items, size_t candidates)
{
    Knapsack *knapsack = g_new(Knapsack, 1);
    *knapsack = (Knapsack){0, g_new0(size_t, items + 1), g_new(ParetoPoint, items * candidates),
                           g_new(uint8_t, items * candidates), .by_rank = g_new0(uint64_t, RANKS)};
    return knapsack;
}

void knapsack_free(Knapsack *knapsack)
{
    if (!knapsack)
        return;
    g_free(knapsack->starts);
    g_free(knapsack->rungs);
    g_free(knapsack->labels);
    g_free(knapsack->by_rank);
    g_free(knapsack);
}

/* They come nearly in order. */
static void sort_offers(Candidate *candidates, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        Candidate moved = candidates[i];
        size_t at = i;
        for (; at > 0 && candidates[at - 1].bytes > moved.bytes; at--)
            candidates[at] = candidates[at - 1];
        candidates[at] = moved;
    }
}

static float worth_between(const ParetoPoint *from, const ParetoPoint *to)
{
    return MAX((from->cost - to->cost) / (float)(to->bytes - from->bytes), FLT_MIN);
}

static void mark_hull(Knapsack *knapsack, ParetoPoint *rungs, size_t count)
{
    size_t corners[KNAPSACK_MAX_CANDIDATES] = {0}, last = 0;
    for (size_t i = 1; i < count; i++) {
        float worth = worth_between(&rungs[corners[last]], &rungs[i]);
        while (last > 0 && worth >= rungs[corners[last]].worth) {
            rungs[corners[last--]].worth = 0;
            worth = worth_between(&rungs[corners[last]], &rungs[i]);
        }
        rungs[corners[++last] = i].worth = worth;
    }
    for (size_t i = 1; i <= last; i++) {
        const ParetoPoint *from = &rungs[corners[i - 1]], *to = &rungs[corners[i]];
        knapsack->by_rank[rank_of(to->worth)] += to->bytes - from->bytes;
    }
}

static void add_to(KnapsackTotal *load, const ParetoPoint *rung)
{
    load->bytes += rung->bytes;
    load->cost += rung->cost;
}

void knapsack_add(Knapsack *knapsack, Candidate *candidates, size_t count)
{
    sort_offers(candidates, count);
    size_t start = knapsack->starts[knapsack->count], kept = 0;
    ParetoPoint *rungs = knapsack->rungs + start;
    for (const Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        if (kept > 0 && candidate->cost >= rungs[kept - 1].cost)
            continue;
        kept -= kept > 0 && candidate->bytes == rungs[kept - 1].bytes;
        knapsack->labels[start + kept] = candidate->label;
        rungs[kept++] = (ParetoPoint){candidate->bytes, candidate->cost, 0};
    }
    mark_hull(knapsack, rungs, kept);
    add_to(&knapsack->smallest, rungs);
    add_to(&knapsack->cheapest, &rungs[kept - 1]);
    knapsack->starts[++knapsack->count] = start + kept;
}

/* `picks` has each item's rung. */
static KnapsackTotal load_of(const Knapsack *knapsack, const size_t *picks, uint8_t *labels)
{
    KnapsackTotal load = {0};
    for (size_t i = 0; i < knapsack->count; i++) {
        add_to(&load, &knapsack->rungs[picks[i]]);
        if (labels)
            labels[i] = knapsack->labels[picks[i]];
    }
    return load;
}

KnapsackTotal knapsack_smallest(const Knapsack *knapsack, uint8_t *labels)
{
    for (size_t i = 0; labels && i < knapsack->count; i++)
        labels[i] = knapsack->labels[knapsack->starts[i]];
    return knapsack->smallest;
}

KnapsackTotal knapsack_cheapest(const Knapsack *knapsack, uint8_t *labels)
{
    for (size_t i = 0; labels && i < knapsack->count; i++)
        labels[i] = knapsack->labels[knapsack->starts[i + 1] - 1];
    return knapsack->cheapest;
}

typedef struct {
    const Knapsack *knapsack;
    size_t *picks;
    uint64_t spare; /* bytes */
    /* Items that keep their picks. */
    size_t pinned[MAX_PINNED];
    size_t pinned_count;
    /* The first step that did not fit: its worth, bytes and item. */
    double price;
    uint64_t missed_bytes;
    size_t missed;
} KnapsackSolution;

static bool is_pinned(const KnapsackSolution *attempt, size_t item)
{
    for (size_t i = 0; i < attempt->pinned_count; i++)
        if (attempt->pinned[i] == item)
            return true;
    return false;
}

/* The next corner of the hull, or 0 past the last. */
static size_t corner_after(const Knapsack *knapsack, size_t item, size_t rung)
{
    while (++rung < knapsack->starts[item + 1])
        if (knapsack->rungs[rung].worth > 0)
            return rung;
    return 0;
}

/* The greatest rank whose steps do not all fit after those above it. */
static uint32_t marginal_rank(const KnapsackSolution *attempt)
{
    const Knapsack *knapsack = attempt->knapsack;
    uint64_t spare = attempt->spare;
    size_t corners[MAX_PINNED];
    for (size_t i = 0; i < attempt->pinned_count; i++)
        corners[i] = knapsack->starts[attempt->pinned[i]];
    for (uint32_t rank = RANKS - 1; rank > 0; rank--) {
        uint64_t bytes = knapsack->by_rank[rank];
        for (size_t i = 0, next; bytes > 0 && i < attempt->pinned_count; i++)
            for (; (next = corner_after(knapsack, attempt->pinned[i], corners[i])) &&
                   rank_of(knapsack->rungs[next].worth) == rank;
                 corners[i] = next)
                bytes -= knapsack->rungs[next].bytes - knapsack->rungs[corners[i]].bytes;
        if (bytes > spare)
            return rank;
        spare -= bytes;
    }
    return 0;
}

typedef struct {
    size_t item;
    double key;
} KeyedItem;

static int lower_key_first(const void *a, const void *b)
{
    const KeyedItem *first = a, *second = b;
    return first->key != second->key ? (first->key > second->key) - (first->key < second->key)
                                     : (first->item > second->item) - (first->item < second->item);
}

static void move(KnapsackSolution *attempt, size_t item, size_t rung)
{
    const ParetoPoint *rungs = attempt->knapsack->rungs;
    attempt->spare += rungs[attempt->picks[item]].bytes - rungs[rung].bytes;
    attempt->picks[item] = rung;
}

/* From the smallest offers, takes steps along the hulls by falling worth until one does not fit. */
static void pick_by_price(KnapsackSolution *attempt)
{
    const Knapsack *knapsack = attempt->knapsack;
    const ParetoPoint *rungs = knapsack->rungs;
    uint32_t margin = marginal_rank(attempt);
    g_autoptr(GArray) marginal = g_array_new(FALSE, FALSE, sizeof(KeyedItem));
    for (size_t item = 0; item < knapsack->count; item++) {
        size_t end = is_pinned(attempt, item) ? 0 : knapsack->starts[item + 1];
        for (size_t rung = knapsack->starts[item] + 1; rung < end; rung++) {
            uint32_t rank = rank_of(rungs[rung].worth);
            if (rungs[rung].worth == 0)
                continue;
            if (rank < margin)
                break;
            if (rank > margin)
                move(attempt, item, rung);
            else
                g_array_append_val(marginal, ((KeyedItem){item, -rungs[rung].worth}));
        }
    }
    g_array_sort(marginal, lower_key_first);
    attempt->missed_bytes = 0;
    for (guint i = 0; i < marginal->len && !attempt->missed_bytes; i++) {
        size_t item = g_array_index(marginal, KeyedItem, i).item;
        size_t next = corner_after(knapsack, item, attempt->picks[item]);
        uint64_t bytes = rungs[next].bytes - rungs[attempt->picks[item]].bytes;
        if (bytes <= attempt->spare) {
            move(attempt, item, next);
            continue;
        }
        attempt->price = rungs[next].worth;
        attempt->missed_bytes = bytes;
        attempt->missed = item;
    }
}

/* A choice that differs from the price's in some items. */
typedef struct {
    int64_t bytes; /* more than it */
    double cost;   /* likewise */
    guint change;  /* the last, or 0 */
} CoreState;

typedef struct {
    size_t item, rung;
    guint before;
} CoreMove;

typedef struct {
    KnapsackSolution *attempt;
    GArray *states; /* their bytes rise and costs fall */
    GArray *changes;
    CoreState best; /* of those that fit */
} CoreSearch;

static CoreState difference(const KnapsackSolution *attempt, size_t item, size_t rung)
{
    const ParetoPoint *from = &attempt->knapsack->rungs[attempt->picks[item]];
    const ParetoPoint *to = &attempt->knapsack->rungs[rung];
    return (CoreState){(int64_t)to->bytes - (int64_t)from->bytes, (double)to->cost - from->cost, 0};
}

/* What a difference loses when bytes are paid for at the price. */
static double regret(const KnapsackSolution *attempt, CoreState state)
{
    return MAX(state.cost + attempt->price * (double)state.bytes, 0);
}

static void keep_lowest(GArray *keyed, guint count)
{
    g_array_sort(keyed, lower_key_first);
    g_array_set_size(keyed, MIN(keyed->len, count));
}

/* The items whose change could pay, keyed and sorted by their least regret for each byte. */
static GArray *find_core(const KnapsackSolution *attempt)
{
    const Knapsack *knapsack = attempt->knapsack;
    GArray *core = g_array_new(FALSE, FALSE, sizeof(KeyedItem));
    double most_regret = attempt->price * (double)attempt->spare, most_key = FLT_MAX;
    for (size_t item = 0; item < knapsack->count; item++) {
        KeyedItem keyed = {item, most_key};
        size_t end = is_pinned(attempt, item) ? 0 : knapsack->starts[item + 1];
        for (size_t rung = knapsack->starts[item]; rung < end; rung++) {
            CoreState change = difference(attempt, item, rung);
            double lost = regret(attempt, change);
            double bytes = fabs((double)change.bytes);
            if (lost < MIN(most_regret, keyed.key * bytes))
                keyed.key = lost / bytes;
        }
        if (keyed.key < most_key)
            g_array_append_val(core, keyed);
        if (core->len == 2 * CORE_ITEMS) {
            keep_lowest(core, CORE_ITEMS);
            most_key = g_array_index(core, KeyedItem, CORE_ITEMS - 1).key;
        }
    }
    keep_lowest(core, CORE_ITEMS);
    return core;
}

/* Whether changes that each regret at least `rate` for a byte could make it beat the best. */
static bool has_hope(const CoreSearch *search, CoreState state, double rate)
{
    double price = search->attempt->price;
    double spare = (double)((int64_t)search->attempt->spare - state.bytes);
    return state.cost - spare * (spare > 0 ? MAX(price - rate, 0) : price + rate) <
           search->best.cost;
}

/* Merges `from`, with the item moved to the rung, into the search's states. */
static void merge_change(CoreSearch *search, const GArray *from, CoreMove change, double rate)
{
    CoreState step = difference(search->attempt, change.item, change.rung);
    g_autoptr(GArray) kept = search->states;
    search->states = g_array_sized_new(FALSE, FALSE, sizeof(CoreState), kept->len + from->len);
    double least = INFINITY;
    for (guint old = 0, moved = 0; old < kept->len || moved < from->len;) {
        CoreState state =
            moved < from->len ? g_array_index(from, CoreState, moved) : (CoreState){0};
        state.bytes += step.bytes;
        state.cost += step.cost;
        const CoreState *other = old < kept->len ? &g_array_index(kept, CoreState, old) : NULL;
        bool is_new = !other || (moved < from->len &&
                                 (state.bytes < other->bytes ||
                                  (state.bytes == other->bytes && state.cost < other->cost)));
        state = is_new ? state : *other;
        ++*(is_new ? &moved : &old);
        if (state.cost >= least)
            continue;
        least = state.cost;
        if (!has_hope(search, state, rate))
            continue;
        if (is_new) {
            change.before = state.change;
            state.change = search->changes->len;
            g_array_append_val(search->changes, change);
        }
        if (state.bytes <= (int64_t)search->attempt->spare && state.cost < search->best.cost)
            search->best = state;
        g_array_append_val(search->states, state);
    }
}

/* Of each run of neighbours, keeps the one with the least regret. */
static void thin_out(CoreSearch *search)
{
    CoreState *states = &g_array_index(search->states, CoreState, 0);
    guint count = search->states->len;
    if (count <= MAX_STATES)
        return;
    for (guint i = 0; i < MAX_STATES; i++) {
        CoreState best = states[i * count / MAX_STATES];
        for (guint at = i * count / MAX_STATES; at < (i + 1) * count / MAX_STATES; at++)
            if (regret(search->attempt, states[at]) < regret(search->attempt, best))
                best = states[at];
        states[i] = best;
    }
    g_array_set_size(search->states, MAX_STATES);
}

static void search_core(KnapsackSolution *attempt)
{
    const Knapsack *knapsack = attempt->knapsack;
    g_autoptr(GArray) core = find_core(attempt);
    g_autoptr(GArray) changes = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(CoreMove)), 1);
    CoreSearch search = {attempt, g_array_set_size(g_array_new(FALSE, TRUE, sizeof(CoreState)), 1),
                         .changes = changes};
    for (guint i = 0; i < core->len && search.states->len > 0; i++) {
        KeyedItem next = g_array_index(core, KeyedItem, i);
        g_autoptr(GArray) before = g_array_ref(search.states);
        for (size_t rung = knapsack->starts[next.item]; rung < knapsack->starts[next.item + 1];
             rung++)
            if (rung != attempt->picks[next.item] &&
                regret(attempt, difference(attempt, next.item, rung)) <
                    search.best.cost + attempt->price * (double)attempt->spare)
                merge_change(&search, before, (CoreMove){next.item, rung, 0}, next.key);
        thin_out(&search);
    }
    g_array_unref(search.states);
    for (guint at = search.best.change; at; at = g_array_index(changes, CoreMove, at).before)
        move(attempt, g_array_index(changes, CoreMove, at).item,
             g_array_index(changes, CoreMove, at).rung);
}

/* `start` has its pinned items' picks, and the others' smallest. Improves `best` if it can. */
static void solve_from(const KnapsackSolution *start, uint64_t capacity, size_t *best,
                       double *best_cost)
{
    const Knapsack *knapsack = start->knapsack;
    size_t size = knapsack->count * sizeof *best;
    g_autofree size_t *picks = g_memdup2(start->picks, size);
    KnapsackSolution attempt = *start;
    attempt.picks = picks;
    pick_by_price(&attempt);
    double cost = load_of(knapsack, picks, NULL).cost;
    double most_gain = attempt.price * (double)attempt.spare;
    if (start->pinned_count > 0 && cost - most_gain >= *best_cost)
        return;
    size_t large = attempt.missed;
    bool pins = knapsack->count > CORE_ITEMS && attempt.missed_bytes > capacity / LARGE_SHARE &&
                start->pinned_count < MAX_PINNED;
    bool near_enough = knapsack->count > VAST_ITEMS && !pins && most_gain < NEGLIGIBLE_GAIN * cost;
    if (attempt.missed_bytes && !near_enough) {
        search_core(&attempt);
        cost = load_of(knapsack, picks, NULL).cost;
    }
    if (cost < *best_cost) {
        *best_cost = cost;
        memcpy(best, picks, size);
    }
    for (size_t rung = knapsack->starts[large]; pins && rung < knapsack->starts[large + 1];
         rung++) {
        attempt = *start;
        attempt.picks = memcpy(picks, start->picks, size);
        if ((uint64_t)difference(&attempt, large, rung).bytes > attempt.spare)
            break;
        move(&attempt, large, rung);
        attempt.pinned[attempt.pinned_count++] = large;
        solve_from(&attempt, capacity, best, best_cost);
    }
}

/* Makes the cheapest one or two changes that leave little enough spare. */
static void top_up(KnapsackSolution *attempt, uint64_t most_spare, double most_cost)
{
    const Knapsack *knapsack = attempt->knapsack;
    const size_t *starts = knapsack->starts;
    CoreMove best[2] = {0};
    for (size_t item = 0; item < knapsack->count; item++) {
        for (size_t rung = starts[item]; rung < starts[item + 1]; rung++) {
            CoreState up = difference(attempt, item, rung);
            for (size_t other = 0; up.bytes > 0 && other < knapsack->count; other++) {
                for (size_t to = starts[other]; other != item && to < starts[other + 1]; to++) {
                    CoreState second = difference(attempt, other, to);
                    int64_t spare = (int64_t)attempt->spare - up.bytes - second.bytes;
                    if (spare < 0 || (uint64_t)spare > most_spare ||
                        up.cost + second.cost > most_cost)
                        continue;
                    most_cost = up.cost + second.cost;
                    best[0] = (CoreMove){item, rung, 0};
                    best[1] = (CoreMove){other, to, 0};
                }
            }
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(best) && best[0].item != best[1].item; i++)
        move(attempt, best[i].item, best[i].rung);
}

KnapsackTotal knapsack_solve(const Knapsack *knapsack, uint64_t capacity, uint64_t most_spare,
                             uint8_t *labels)
{
    KnapsackTotal smallest = knapsack->smallest;
    if (capacity <= smallest.bytes)
        return knapsack_smallest(knapsack, labels);
    if (capacity >= knapsack->cheapest.bytes)
        return knapsack_cheapest(knapsack, labels);
    g_autofree size_t *best = g_memdup2(knapsack->starts, knapsack->count * sizeof *best);
    double best_cost = INFINITY;
    solve_from(&(KnapsackSolution){knapsack, knapsack->starts, .spare = capacity - smallest.bytes},
               capacity, best, &best_cost);
    KnapsackTotal load = load_of(knapsack, best, labels);
    if (capacity - load.bytes <= most_spare || knapsack->starts[knapsack->count] > MAX_PAIRED)
        return load;
    top_up(&(KnapsackSolution){knapsack, best, .spare = capacity - load.bytes}, most_spare,
           TOP_UP_COST * load.cost);
    return load_of(knapsack, best, labels);
}
