#include "plan/select/mix.h"

#include <glib.h>
#include <math.h>

/* In the order of selection. */
typedef enum { PRIORITY_ANCHOR, OTHER_ANCHOR, PRIORITY_REST, OTHER_REST, TIER_COUNT } MixTier;

size_t mix_count(size_t count, double ratio)
{
    /* No tolerance: 100 * 0.07 selects 8, as it does in the toolkit. */
    return (size_t)ceil((double)count * ratio);
}

static size_t list_tier(const MixTier *tiers, size_t count, MixTier tier, size_t *members)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        if (tiers[i] == tier)
            members[length++] = i;
    return length;
}

/* Moves up to `wanted` evenly spaced matrices to another tier, and returns how many. */
static size_t pick_anchors(MixTier *tiers, size_t count, MixTier from, MixTier to, size_t wanted,
                           size_t *members)
{
    size_t length = list_tier(tiers, count, from, members);
    size_t picked = MIN(wanted, length);
    for (size_t i = 0; i < picked; i++)
        tiers[members[(2 * i + 1) * length / (2 * picked)]] = to;
    return picked;
}

/* Member j has the van der Corput value of j + 1, so counting upwards with the bits reversed
 * visits the members in order of that value. */
static size_t *append_spread(size_t *ranking, const size_t *members, size_t length)
{
    size_t top_bit = (size_t)1 << (g_bit_storage(length) - 1);
    for (size_t reversed = 0;;) {
        size_t bit = top_bit;
        for (; reversed & bit; bit >>= 1)
            reversed ^= bit;
        if (!bit)
            return ranking;
        reversed |= bit;
        if (reversed <= length)
            *ranking++ = members[reversed - 1];
    }
}

void mix_rank(const bool *priority, size_t count, size_t *ranking)
{
    g_autofree MixTier *tiers = g_new(MixTier, count);
    g_autofree size_t *members = g_new0(size_t, count + 1);
    for (size_t i = 0; i < count; i++)
        tiers[i] = priority[i] ? PRIORITY_REST : OTHER_REST;

    /* A fifth of the matrices, rounded up, whatever the ratio. */
    size_t anchors = (count + 4) / 5;
    anchors -= pick_anchors(tiers, count, PRIORITY_REST, PRIORITY_ANCHOR, anchors, members);
    pick_anchors(tiers, count, OTHER_REST, OTHER_ANCHOR, anchors, members);
    for (MixTier tier = 0; tier < TIER_COUNT; tier++)
        ranking = append_spread(ranking, members, list_tier(tiers, count, tier, members));
}
