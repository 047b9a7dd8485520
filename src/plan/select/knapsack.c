/* Solves the problem of knapsack.h in the manner of Sinha and Zoltners (1979), for steps 1 and 2,
 * and of Pisinger (1995), for step 3.
 *
 * 1. Hulls. An item's candidates that no other beats in both bytes and cost are its Pareto points.
 *    A step along their lower convex hull, from point p to q, has the slope
 *
 *        (c[p] - c[q]) / (b[q] - b[p])        cost saved for each byte
 *
 * 2. Greedy. From the smallest points, take all items' steps in order of falling slope until one
 *    does not fit. That is the break step, and its slope is the price of a byte: the Lagrange
 *    multiplier of the capacity. Every greedy pick minimises c + price * b for its item, so with
 *    `spare` bytes left over, no solution is cheaper than the greedy one by more than
 *
 *        gap = price * spare
 *
 * 3. Core. Moving an item from its greedy pick by db bytes and dc cost has
 *
 *        reduced cost = dc + price * db >= 0
 *
 *    and a better solution's reduced costs sum to less than the gap. Dynamic programming over the
 *    items that have such a move, the core, finds the best set of moves.
 *
 * 4. Branching. With more items than the core holds, a break step that is a large share of the
 *    capacity, such as an embedding's, leaves a gap that the core cannot close. Its item is then
 *    pinned to each of its points in turn, and steps 2 to 4 are repeated for the other items.
 *
 * 5. Topping up. A solution that leaves too many bytes spare is changed in one or two items. */
#include "plan/select/knapsack.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The core has at most this many items, and its search keeps at most this many states. */
enum { CORE_ITEMS = 512, MAX_STATES = 512 };
/* A break step is large if it is over the capacity / LARGE_SHARE. */
enum { LARGE_SHARE = 500, MAX_PINNED = 2 };
/* Among more items than this, the core is skipped if the gap is under this share of the cost. */
enum { MANY_ITEMS = 8192 };
#define NEGLIGIBLE_GAIN 0.005
/* In place of a sort, steps go into buckets by the leading bits of their slopes, 0.4% apart. */
enum { BUCKET_SHIFT = 15, BUCKETS = 1 << (31 - BUCKET_SHIFT) };
/* Topping up tries every pair of points, so it is skipped among more than this many, whose steps
 * are fine enough anyway. It may add this share of the cost, which is less than costs' accuracy. */
enum { MAX_PAIRED = 2048 };
#define TOP_UP_COST 0.02

typedef struct {
    uint64_t bytes;
    float cost;
    float slope; /* of the hull's step that ends here, or 0 if none does */
} ParetoPoint;

struct Knapsack {
    size_t count;
    /* Item i has the points from starts[i] to before starts[i + 1], by rising bytes. */
    size_t *starts;
    ParetoPoint *points;
    uint8_t *labels; /* for each point */
    KnapsackTotal smallest, cheapest;
    uint64_t *bucket_bytes; /* the bytes of all the steps in each bucket */
};

static uint32_t bucket_of(float slope)
{
    uint32_t bits;
    memcpy(&bits, &slope, sizeof bits);
    return bits >> BUCKET_SHIFT;
}

Knapsack *knapsack_new(size_t items, size_t candidates)
{
    Knapsack *knapsack = g_new(Knapsack, 1);
    *knapsack =
        (Knapsack){0, g_new0(size_t, items + 1), g_new(ParetoPoint, items * candidates),
                   g_new(uint8_t, items * candidates), .bucket_bytes = g_new0(uint64_t, BUCKETS)};
    return knapsack;
}

void knapsack_free(Knapsack *knapsack)
{
    if (!knapsack)
        return;
    g_free(knapsack->starts);
    g_free(knapsack->points);
    g_free(knapsack->labels);
    g_free(knapsack->bucket_bytes);
    g_free(knapsack);
}

/* By insertion, since candidates come nearly in order. */
static void sort_by_bytes(Candidate *candidates, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        Candidate moved = candidates[i];
        size_t at = i;
        for (; at > 0 && candidates[at - 1].bytes > moved.bytes; at--)
            candidates[at] = candidates[at - 1];
        candidates[at] = moved;
    }
}

static float slope_between(const ParetoPoint *from, const ParetoPoint *to)
{
    return MAX((from->cost - to->cost) / (float)(to->bytes - from->bytes), FLT_MIN);
}

/* Step 1, by Andrew's monotone chain: slopes must fall from one corner to the next. */
static void mark_hull(Knapsack *knapsack, ParetoPoint *points, size_t count)
{
    size_t corners[KNAPSACK_MAX_CANDIDATES] = {0}, last = 0;
    for (size_t i = 1; i < count; i++) {
        float slope = slope_between(&points[corners[last]], &points[i]);
        while (last > 0 && slope >= points[corners[last]].slope) {
            points[corners[last--]].slope = 0;
            slope = slope_between(&points[corners[last]], &points[i]);
        }
        corners[++last] = i;
        points[i].slope = slope;
    }
    for (size_t i = 1; i <= last; i++) {
        const ParetoPoint *from = &points[corners[i - 1]], *to = &points[corners[i]];
        knapsack->bucket_bytes[bucket_of(to->slope)] += to->bytes - from->bytes;
    }
}

static void add_to(KnapsackTotal *total, const ParetoPoint *point)
{
    total->bytes += point->bytes;
    total->cost += point->cost;
}

void knapsack_add(Knapsack *knapsack, Candidate *candidates, size_t count)
{
    sort_by_bytes(candidates, count);
    size_t start = knapsack->starts[knapsack->count], kept = 0;
    ParetoPoint *points = knapsack->points + start;
    for (const Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        if (kept > 0 && candidate->cost >= points[kept - 1].cost)
            continue;
        if (kept > 0 && candidate->bytes == points[kept - 1].bytes)
            kept--;
        knapsack->labels[start + kept] = candidate->label;
        points[kept++] = (ParetoPoint){candidate->bytes, candidate->cost, 0};
    }
    mark_hull(knapsack, points, kept);
    add_to(&knapsack->smallest, points);
    add_to(&knapsack->cheapest, &points[kept - 1]);
    knapsack->starts[++knapsack->count] = start + kept;
}

static KnapsackTotal total_of(const Knapsack *knapsack, const size_t *picks, uint8_t *labels)
{
    KnapsackTotal total = {0};
    for (size_t i = 0; i < knapsack->count; i++) {
        add_to(&total, &knapsack->points[picks[i]]);
        if (labels)
            labels[i] = knapsack->labels[picks[i]];
    }
    return total;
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
    size_t *picks;  /* each item's point */
    uint64_t spare; /* bytes */
    /* Items that keep their picks; see step 4. */
    size_t pinned[MAX_PINNED];
    size_t pinned_count;
    /* The break step: its slope, its bytes (0 if every step fitted) and its item. */
    double price;
    uint64_t break_bytes;
    size_t break_item;
} KnapsackSolution;

static bool is_pinned(const KnapsackSolution *solution, size_t item)
{
    for (size_t i = 0; i < solution->pinned_count; i++)
        if (solution->pinned[i] == item)
            return true;
    return false;
}

/* The next corner of the item's hull, or 0 past the last. */
static size_t corner_after(const Knapsack *knapsack, size_t item, size_t point)
{
    for (size_t next = point + 1; next < knapsack->starts[item + 1]; next++)
        if (knapsack->points[next].slope > 0)
            return next;
    return 0;
}

/* The bytes of the item's steps that are in the bucket. */
static uint64_t item_bytes_in_bucket(const Knapsack *knapsack, size_t item, uint32_t bucket)
{
    const ParetoPoint *points = knapsack->points;
    uint64_t bytes = 0;
    size_t from = knapsack->starts[item], to = corner_after(knapsack, item, from);
    for (; to; from = to, to = corner_after(knapsack, item, from))
        if (bucket_of(points[to].slope) == bucket)
            bytes += points[to].bytes - points[from].bytes;
    return bytes;
}

/* The bucket of the break step: the steepest whose steps do not all fit after the steeper ones. */
static uint32_t break_bucket(const KnapsackSolution *solution)
{
    uint64_t spare = solution->spare;
    for (uint32_t bucket = BUCKETS - 1; bucket > 0; bucket--) {
        uint64_t bytes = solution->knapsack->bucket_bytes[bucket];
        for (size_t i = 0; bytes > 0 && i < solution->pinned_count; i++)
            bytes -= item_bytes_in_bucket(solution->knapsack, solution->pinned[i], bucket);
        if (bytes > spare)
            return bucket;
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
    if (first->key != second->key)
        return first->key < second->key ? -1 : 1;
    return (first->item > second->item) - (first->item < second->item);
}

static void move(KnapsackSolution *solution, size_t item, size_t point)
{
    const ParetoPoint *points = solution->knapsack->points;
    solution->spare += points[solution->picks[item]].bytes - points[point].bytes;
    solution->picks[item] = point;
}

/* Step 2. Only the steps in the break step's bucket have to be sorted. */
static void pick_greedily(KnapsackSolution *solution)
{
    const Knapsack *knapsack = solution->knapsack;
    const ParetoPoint *points = knapsack->points;
    uint32_t last_bucket = break_bucket(solution);
    g_autoptr(GArray) sorted = g_array_new(FALSE, FALSE, sizeof(KeyedItem));
    for (size_t item = 0; item < knapsack->count; item++) {
        size_t end = is_pinned(solution, item) ? 0 : knapsack->starts[item + 1];
        for (size_t point = knapsack->starts[item] + 1; point < end; point++) {
            uint32_t bucket = bucket_of(points[point].slope);
            if (points[point].slope == 0)
                continue;
            if (bucket < last_bucket)
                break;
            if (bucket > last_bucket)
                move(solution, item, point);
            else
                g_array_append_val(sorted, ((KeyedItem){item, -points[point].slope}));
        }
    }
    g_array_sort(sorted, lower_key_first);
    solution->break_bytes = 0;
    for (guint i = 0; i < sorted->len && !solution->break_bytes; i++) {
        size_t item = g_array_index(sorted, KeyedItem, i).item;
        size_t next = corner_after(knapsack, item, solution->picks[item]);
        uint64_t bytes = points[next].bytes - points[solution->picks[item]].bytes;
        if (bytes <= solution->spare) {
            move(solution, item, next);
            continue;
        }
        solution->price = points[next].slope;
        solution->break_bytes = bytes;
        solution->break_item = item;
    }
}

/* A set of moves away from the greedy solution, and what they add to it. */
typedef struct {
    int64_t bytes;
    double cost;
    guint last_move; /* an index into the search's moves; 0 for none */
} CoreState;

typedef struct {
    size_t item, point;
    guint previous; /* the state's move before this one, or 0 */
} CoreMove;

typedef struct {
    KnapsackSolution *solution;
    GArray *states; /* of CoreState: a Pareto front, whose bytes rise and costs fall */
    GArray *moves;  /* of CoreMove; the first is unused */
    CoreState best; /* of the states that fit */
} CoreSearch;

static CoreState difference(const KnapsackSolution *solution, size_t item, size_t point)
{
    const ParetoPoint *from = &solution->knapsack->points[solution->picks[item]];
    const ParetoPoint *to = &solution->knapsack->points[point];
    return (CoreState){(int64_t)to->bytes - (int64_t)from->bytes, (double)to->cost - from->cost, 0};
}

static double reduced_cost(const KnapsackSolution *solution, CoreState state)
{
    return MAX(state.cost + solution->price * (double)state.bytes, 0);
}

static void keep_lowest(GArray *keyed, guint count)
{
    g_array_sort(keyed, lower_key_first);
    g_array_set_size(keyed, MIN(keyed->len, count));
}

/* The items that have a move within the gap, keyed and sorted by their least reduced cost for each
 * byte moved. */
static GArray *find_core(const KnapsackSolution *solution)
{
    const Knapsack *knapsack = solution->knapsack;
    GArray *core = g_array_new(FALSE, FALSE, sizeof(KeyedItem));
    double gap = solution->price * (double)solution->spare, max_key = FLT_MAX;
    for (size_t item = 0; item < knapsack->count; item++) {
        KeyedItem keyed = {item, max_key};
        size_t end = is_pinned(solution, item) ? 0 : knapsack->starts[item + 1];
        for (size_t point = knapsack->starts[item]; point < end; point++) {
            CoreState change = difference(solution, item, point);
            double lost = reduced_cost(solution, change);
            double bytes = fabs((double)change.bytes);
            if (lost < MIN(gap, keyed.key * bytes))
                keyed.key = lost / bytes;
        }
        if (keyed.key < max_key)
            g_array_append_val(core, keyed);
        if (core->len == 2 * CORE_ITEMS) {
            keep_lowest(core, CORE_ITEMS);
            max_key = g_array_index(core, KeyedItem, CORE_ITEMS - 1).key;
        }
    }
    keep_lowest(core, CORE_ITEMS);
    return core;
}

/* The bound that prunes states. Every move still to come has a reduced cost of at least `rate` for
 * each byte, so spending a spare byte saves at most price - rate, and giving back a byte of excess
 * costs at least price + rate. */
static bool can_beat_best(const CoreSearch *search, CoreState state, double rate)
{
    double price = search->solution->price;
    double spare = (double)((int64_t)search->solution->spare - state.bytes);
    double per_byte = spare > 0 ? MAX(price - rate, 0) : price + rate;
    return state.cost - spare * per_byte < search->best.cost;
}

static bool comes_before(CoreState a, CoreState b)
{
    return a.bytes < b.bytes || (a.bytes == b.bytes && a.cost < b.cost);
}

/* Merges two sorted fronts into the search's states: those states themselves, and the states of
 * `from` with one more move. States that are dominated or cannot beat the best are dropped. */
static void merge_move(CoreSearch *search, const GArray *from, CoreMove next, double rate)
{
    CoreState step = difference(search->solution, next.item, next.point);
    g_autoptr(GArray) old = search->states;
    search->states = g_array_sized_new(FALSE, FALSE, sizeof(CoreState), old->len + from->len);
    double min_cost = INFINITY;
    for (guint in_old = 0, in_from = 0; in_old < old->len || in_from < from->len;) {
        CoreState state = {0};
        bool is_moved = in_from < from->len;
        if (is_moved) {
            state = g_array_index(from, CoreState, in_from);
            state.bytes += step.bytes;
            state.cost += step.cost;
            is_moved =
                in_old == old->len || comes_before(state, g_array_index(old, CoreState, in_old));
        }
        if (is_moved)
            in_from++;
        else
            state = g_array_index(old, CoreState, in_old++);

        if (state.cost >= min_cost)
            continue;
        min_cost = state.cost;
        if (!can_beat_best(search, state, rate))
            continue;
        if (is_moved) {
            next.previous = state.last_move;
            state.last_move = search->moves->len;
            g_array_append_val(search->moves, next);
        }
        if (state.bytes <= (int64_t)search->solution->spare && state.cost < search->best.cost)
            search->best = state;
        g_array_append_val(search->states, state);
    }
}

/* Cuts the states into MAX_STATES runs, and keeps the one of least reduced cost from each. */
static void thin_out(CoreSearch *search)
{
    CoreState *states = &g_array_index(search->states, CoreState, 0);
    guint count = search->states->len;
    if (count <= MAX_STATES)
        return;
    for (guint i = 0; i < MAX_STATES; i++) {
        CoreState best = states[i * count / MAX_STATES];
        for (guint at = i * count / MAX_STATES; at < (i + 1) * count / MAX_STATES; at++)
            if (reduced_cost(search->solution, states[at]) < reduced_cost(search->solution, best))
                best = states[at];
        states[i] = best;
    }
    g_array_set_size(search->states, MAX_STATES);
}

/* Step 3. It starts from the one state that has no moves, and adds the core's items one by one. */
static void search_core(KnapsackSolution *solution)
{
    const size_t *starts = solution->knapsack->starts;
    g_autoptr(GArray) core = find_core(solution);
    g_autoptr(GArray) moves = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(CoreMove)), 1);
    CoreSearch search = {solution, g_array_set_size(g_array_new(FALSE, TRUE, sizeof(CoreState)), 1),
                         .moves = moves};
    double gap = solution->price * (double)solution->spare;
    for (guint i = 0; i < core->len && search.states->len > 0; i++) {
        KeyedItem next = g_array_index(core, KeyedItem, i);
        g_autoptr(GArray) unmoved = g_array_ref(search.states);
        for (size_t point = starts[next.item]; point < starts[next.item + 1]; point++) {
            double lost = reduced_cost(solution, difference(solution, next.item, point));
            if (point != solution->picks[next.item] && lost < search.best.cost + gap)
                merge_move(&search, unmoved, (CoreMove){next.item, point, 0}, next.key);
        }
        thin_out(&search);
    }
    g_array_unref(search.states);
    for (guint at = search.best.last_move; at;) {
        CoreMove made = g_array_index(moves, CoreMove, at);
        move(solution, made.item, made.point);
        at = made.previous;
    }
}

/* Steps 2 to 4. `start` has its pinned items' picks, and the others' smallest points. Replaces the
 * picks in `best` if it finds cheaper ones. */
static void solve_from(const KnapsackSolution *start, uint64_t capacity, size_t *best,
                       double *best_cost)
{
    const Knapsack *knapsack = start->knapsack;
    size_t size = knapsack->count * sizeof *best;
    g_autofree size_t *picks = g_memdup2(start->picks, size);
    KnapsackSolution solution = *start;
    solution.picks = picks;
    pick_greedily(&solution);
    double cost = total_of(knapsack, picks, NULL).cost;
    double gap = solution.price * (double)solution.spare;
    if (start->pinned_count > 0 && cost - gap >= *best_cost)
        return;
    size_t large = solution.break_item;
    bool pins = knapsack->count > CORE_ITEMS && solution.break_bytes > capacity / LARGE_SHARE &&
                start->pinned_count < MAX_PINNED;
    bool near_enough = knapsack->count > MANY_ITEMS && !pins && gap < NEGLIGIBLE_GAIN * cost;
    if (solution.break_bytes && !near_enough) {
        search_core(&solution);
        cost = total_of(knapsack, picks, NULL).cost;
    }
    if (cost < *best_cost) {
        *best_cost = cost;
        memcpy(best, picks, size);
    }
    for (size_t point = knapsack->starts[large]; pins && point < knapsack->starts[large + 1];
         point++) {
        solution = *start;
        solution.picks = memcpy(picks, start->picks, size);
        if ((uint64_t)difference(&solution, large, point).bytes > solution.spare)
            break;
        move(&solution, large, point);
        solution.pinned[solution.pinned_count++] = large;
        solve_from(&solution, capacity, best, best_cost);
    }
}

/* Step 5: the cheapest pair of moves, of which the second may be no move, that leaves at
 * most `max_spare` bytes and adds at most `max_cost`. */
static void top_up(KnapsackSolution *solution, uint64_t max_spare, double max_cost)
{
    const Knapsack *knapsack = solution->knapsack;
    const size_t *starts = knapsack->starts;
    CoreMove best[2] = {0};
    for (size_t item = 0; item < knapsack->count; item++) {
        for (size_t point = starts[item]; point < starts[item + 1]; point++) {
            CoreState up = difference(solution, item, point);
            for (size_t other = 0; up.bytes > 0 && other < knapsack->count; other++) {
                for (size_t to = starts[other]; other != item && to < starts[other + 1]; to++) {
                    CoreState second = difference(solution, other, to);
                    int64_t spare = (int64_t)solution->spare - up.bytes - second.bytes;
                    if (spare < 0 || (uint64_t)spare > max_spare ||
                        up.cost + second.cost > max_cost)
                        continue;
                    max_cost = up.cost + second.cost;
                    best[0] = (CoreMove){item, point, 0};
                    best[1] = (CoreMove){other, to, 0};
                }
            }
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(best) && best[0].item != best[1].item; i++)
        move(solution, best[i].item, best[i].point);
}

KnapsackTotal knapsack_solve(const Knapsack *knapsack, uint64_t capacity, uint64_t max_spare,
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
    KnapsackTotal total = total_of(knapsack, best, labels);
    if (capacity - total.bytes <= max_spare || knapsack->starts[knapsack->count] > MAX_PAIRED)
        return total;
    top_up(&(KnapsackSolution){knapsack, best, .spare = capacity - total.bytes}, max_spare,
           TOP_UP_COST * total.cost);
    return total_of(knapsack, best, labels);
}
