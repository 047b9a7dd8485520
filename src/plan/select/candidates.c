#include "plan/select/candidates.h"

#include "encode/encoding.h"
#include "formats/e2m1_parts.h"
#include "plan/layout/steps.h"

#include <math.h>

/* What the two offsets of a safetensors entry usually take in the header. */
enum { OFFSETS_ROOM = 20 };

#define INTEGERS                                                                                   \
    (TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |       \
     TYPE_BIT(TYPE_INT8))
#define ROTATED (TYPE_BIT(TYPE_W6A8) | TYPE_BIT(TYPE_INT8_CONVROT))
/* These are for the GPUs that multiply them; GGUF has types of their sizes that lose less. */
#define UNBUDGETED (TYPE_BIT(TYPE_MXFP4) | TYPE_BIT(TYPE_NVFP4))

/* A type goes with the first of these that has it. */
static const uint64_t families[] = {
    TYPE_BIT(TYPE_F32) - 1,
    INTEGERS,
    TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_FP4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_W4A8) | ROTATED,
    TYPE_BIT(TYPE_W4A4) | ROTATED,
};

/* What a width comes to for a tensor. */
typedef struct {
    const Type *type;   /* NULL where it would lose the result a reader */
    const float *costs; /* by tensor; NULL where `cost` stands for them all */
    float cost;
    uint32_t parts;
    uint64_t bytes;
} TensorCandidate;

_Static_assert((int)TYPE_ENCODED_COUNT < KNAPSACK_MAX_CANDIDATES,
               "a menu needs room for more types");

struct KindCandidates {
    TensorCandidate
        steps[KNAPSACK_MAX_CANDIDATES]; /* the first has no type until they are filled */
};

/* A preset of floats names no family, so there a rule's type or else the format's own does. */
static const Type *leading_type(const Layout *layout)
{
    if (type_is_quantized(layout->preset->base))
        return layout->preset->base;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->tensors[i].type->kind == TYPE_KIND_SCALED)
            return layout->tensors[i].type;
    return type_get(layout->target.format->default_type);
}

static void list_widths(CandidateSet *set, const Type *leading)
{
    uint64_t own = TYPE_BIT(type_index(leading)), family = own;
    for (size_t i = G_N_ELEMENTS(families); i-- > 0 && !layout_holds_one_width(set->layout);)
        family = families[i] & own ? families[i] : family;
    if (type_is_scaled_e2m1(leading) && !layout_holds_one_width(set->layout))
        family |= TYPE_BIT(type_index(layout_e2m1_partner(set->layout)));
    /* vLLM's usual kernel, Marlin, takes only 4 and 8 bits, so a plan that suits it keeps to them.
     */
    const uint64_t marlin = TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT8);
    if (own & marlin && set->layout->catalog->export->engines & ENGINE_VLLM)
        family &= marlin;
    set->width_count = 1;
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
        if (family & ~UNBUDGETED & TYPE_BIT(id) &&
            format_holds(set->layout->target.format, type_get(id)))
            set->widths[set->width_count++] = type_get(id);
}

static unsigned readers_of(const Layout *layout, size_t tensor, const Type *type)
{
    unsigned engines = layout->catalog->export->engines;
    if (type->kind != TYPE_KIND_SCALED)
        return engines;
    const View *view = encoder_view(&layout->catalog->tensors[tensor], type);
    return engines & layout->target.format->engines(
                         &layout_form(layout, tensor, type)->storage.scheme, &view->shape);
}

static TensorCandidate step_to(const CandidateSet *set, size_t tensor, const Type *type)
{
    const Layout *layout = set->layout;
    const StorageForm *form = layout_form(layout, tensor, type);
    TensorCandidate step = {
        type, .bytes = container_padded(layout_container(layout), form->storage.bytes)};
    if (!layout->target.format->block_types) {
        step.parts = (uint32_t)form->storage.parts.count;
        step.bytes = form->storage.bytes + form->entry_bytes + (uint64_t)step.parts * OFFSETS_ROOM;
    }
    double weights = (double)MAX(catalog_weights(layout->catalog, tensor), 1);
    if (form->storage.copied || encoding_is_lossless(layout->catalog->tensors[tensor].view, type))
        return step;
    step.costs = set->costs ? set->costs->by_slot[slot_of(type)] : NULL;
    /* Each bit quarters the squared error. */
    step.cost =
        set->costs ? NAN : (float)(weights * exp2(-16 * (double)form->storage.bytes / weights));
    return step;
}

static const TensorCandidate *steps_of(CandidateSet *set, size_t tensor)
{
    const Layout *layout = set->layout;
    KindCandidates *ladder = &set->ladders[layout->catalog->kinds[tensor]];
    if (ladder->steps[0].type)
        return ladder->steps;
    ladder->steps[0] = step_to(set, tensor, choose_kept_type(layout, tensor));
    unsigned engines =
        readers_of(layout, tensor, choose_fitting_type(layout, tensor, set->leading));
    for (size_t i = 1; i < set->width_count; i++) {
        const Type *type = choose_fitting_type(layout, tensor, set->widths[i]);
        bool loads = (readers_of(layout, tensor, type) & engines) == engines;
        ladder->steps[i] = loads ? step_to(set, tensor, type) : (TensorCandidate){.cost = NAN};
    }
    return ladder->steps;
}

bool candidates_covers(const Layout *layout, size_t tensor)
{
    return layout->choices[tensor].reason >= REASON_BUDGET &&
           !layout->catalog->tensors[tensor].unmixed && layout->catalog->facts[tensor].decodable;
}

static void add_step(const CandidateSet *set, size_t tensor, const TensorCandidate *step,
                     Candidate *candidate)
{
    const Catalog *catalog = set->layout->catalog;
    candidate->bytes += step->bytes << (set->doubles_tied && catalog->tensors[tensor].tied);
    candidate->bytes += step->parts ? (uint64_t)step->parts * catalog->name_bytes[tensor] : 0;
    candidate->cost += step->costs ? step->costs[tensor] : step->cost;
}

Candidate candidates_present(const CandidateSet *set, size_t first_tensor)
{
    Candidate candidate = {0};
    FOR_FUSED (member, set->layout->catalog, first_tensor) {
        TensorCandidate step = step_to(set, member, set->layout->tensors[member].type);
        if (candidates_covers(set->layout, member))
            add_step(set, member, &step, &candidate);
    }
    return candidate;
}

size_t candidates_of_item(CandidateSet *set, size_t first_tensor, Candidate *candidates)
{
    const Catalog *catalog = set->layout->catalog;
    for (size_t i = 0; i < set->width_count; i++)
        candidates[i] = (Candidate){.label = (uint8_t)i};
    FOR_FUSED (member, catalog, first_tensor) {
        if (!candidates_covers(set->layout, member))
            continue;
        const TensorCandidate *steps = steps_of(set, member);
        for (size_t i = 0; i < set->width_count; i++)
            add_step(set, member, &steps[i], &candidates[i]);
    }
    /* A layer can always be kept. That comes last, as it is the largest, but wins every tie. */
    Candidate kept = candidates[0];
    kept.cost = isfinite(kept.cost) ? kept.cost : 0;
    size_t count = 0;
    for (size_t i = 1; i < set->width_count; i++)
        if (isfinite(candidates[i].cost) &&
            (candidates[i].bytes < kept.bytes || candidates[i].cost < kept.cost))
            candidates[count++] = candidates[i];
    candidates[count++] = kept;
    return count;
}

const Type *candidates_type(CandidateSet *set, size_t tensor, uint8_t label)
{
    return steps_of(set, tensor)[label].type;
}

static bool is_in_part(const ExportTensor *tensor, BudgetScope part)
{
    return part == SCOPE_ALL || inference_memory_is_of_experts(tensor) == (part == SCOPE_EXPERTS);
}

CandidateSet *candidates_new(const Layout *layout, const Costs *costs, BudgetScope part,
                             bool doubles_tied)
{
    CandidateSet *set = g_new(CandidateSet, 1);
    *set = (CandidateSet){layout,
                          costs,
                          doubles_tied,
                          .leading = leading_type(layout),
                          .layers =
                              g_array_sized_new(FALSE, FALSE, sizeof(size_t), (guint)layout->count),
                          .ladders = g_new0(KindCandidates, layout->catalog->kind_count)};
    list_widths(set, set->leading);
    set->knapsack = knapsack_new(layout->count, set->width_count);
    g_autofree bool *listed = g_new0(bool, layout->count);
    for (size_t i = 0; i < layout->count; i++) {
        if (listed[i] || !candidates_covers(layout, i) ||
            !is_in_part(&layout->catalog->tensors[i], part))
            continue;
        FOR_FUSED (member, layout->catalog, i)
            listed[member] = true;
        Candidate candidates[KNAPSACK_MAX_CANDIDATES];
        knapsack_add(set->knapsack, candidates, candidates_of_item(set, i, candidates));
        g_array_append_val(set->layers, i);
    }
    return set;
}

void candidates_free(CandidateSet *set)
{
    if (!set)
        return;
    g_array_unref(set->layers);
    knapsack_free(set->knapsack);
    g_free(set->ladders);
    g_free(set);
}

const Type **candidates_types(CandidateSet *set, const uint8_t *labels)
{
    const Layout *layout = set->layout;
    const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = layout->tensors[i].type;
    for (guint i = 0; i < set->layers->len; i++)
        FOR_FUSED (member, layout->catalog, g_array_index(set->layers, size_t, i))
            if (candidates_covers(layout, member))
                types[member] = candidates_type(set, member, labels[i]);
    return types;
}
