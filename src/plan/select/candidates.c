#include "plan/select/candidates.h"

#include "container/tensor_name.h"
#include "encode/encoding.h"
#include "formats/parts.h"
#include "plan/layout/steps.h"

#include <math.h>

/* What the two offsets of a safetensors entry take, as a rule, in the header. */
enum { OFFSETS_ROOM = 20 };

#define INTEGERS                                                                                   \
    (TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |       \
     TYPE_BIT(TYPE_INT8))
#define ROTATED (TYPE_BIT(TYPE_W6A8) | TYPE_BIT(TYPE_INT8_CONVROT))
/* These are for the GPUs that multiply them; GGUF has types of their sizes that lose less. */
#define UNBUDGETED (TYPE_BIT(TYPE_MXFP4) | TYPE_BIT(TYPE_NVFP4))

/* Types that one file can mix. A type belongs to the first family that has it. */
static const uint64_t families[] = {
    TYPE_BIT(TYPE_F32) - 1, /* GGUF's block types, F16 and BF16 */
    INTEGERS,
    TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_FP4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_W4A8) | ROTATED,
    TYPE_BIT(TYPE_W4A4) | ROTATED,
};

/* What one of the set's types comes to for the tensors of one kind. */
typedef struct {
    const Type *type;   /* NULL where it would lose the result an engine */
    const float *costs; /* by tensor; NULL where `cost` stands for them all */
    float cost;
    uint32_t parts; /* each repeats the tensor's name in the header; 0 if all types have one */
    uint64_t bytes; /* without those names */
} TensorCandidate;

_Static_assert((int)TYPE_ENCODED_COUNT < KNAPSACK_MAX_CANDIDATES,
               "an item needs room for more types");

struct KindCandidates {
    /* The first has no type until they are filled. */
    TensorCandidate by_label[KNAPSACK_MAX_CANDIDATES];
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

static void list_types(CandidateSet *set, const Type *leading)
{
    uint64_t leading_bit = TYPE_BIT(type_index(leading)), family = leading_bit;
    if (!layout_holds_one_width(set->layout)) {
        for (size_t i = G_N_ELEMENTS(families); i-- > 0;)
            if (families[i] & leading_bit)
                family = families[i];
        if (type_is_scaled_e2m1(leading))
            family |= TYPE_BIT(type_index(layout_e2m1_partner(set->layout)));
    }
    /* vLLM's Marlin kernel takes only 4 and 8 bits, so a plan that suits it keeps to them. */
    const uint64_t marlin = TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT8);
    if (leading_bit & marlin && set->layout->catalog->export->engines & ENGINE_VLLM)
        family &= marlin;
    family &= ~set->layout->catalog->export->slow_types;
    set->type_count = 1;
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
        if (family & ~UNBUDGETED & TYPE_BIT(id) &&
            format_holds(set->layout->target.format, type_get(id)))
            set->types[set->type_count++] = type_get(id);
}

static unsigned engines_of(const Layout *layout, size_t tensor, const Type *type)
{
    unsigned engines = layout->catalog->export->engines;
    if (type->kind != TYPE_KIND_SCALED)
        return engines;
    const View *view = encoder_view(&layout->catalog->tensors[tensor], type);
    return engines & layout->target.format->engines(
                         &layout_form(layout, tensor, type)->storage.scheme, &view->shape);
}

static TensorCandidate tensor_candidate(const CandidateSet *set, size_t tensor, const Type *type)
{
    const Layout *layout = set->layout;
    const StorageForm *form = layout_form(layout, tensor, type);
    TensorCandidate own = {
        type, .bytes = container_padded(layout_container(layout), form->storage.bytes)};
    if (!layout->target.format->block_types) {
        own.parts = (uint32_t)form->storage.parts.count;
        own.bytes = form->storage.bytes + form->entry_bytes + (uint64_t)own.parts * OFFSETS_ROOM;
    }
    double weights = (double)MAX(catalog_weights(layout->catalog, tensor), 1);
    if (form->storage.copied || encoding_is_lossless(layout->catalog->tensors[tensor].view, type))
        return own;
    own.costs = set->costs ? set->costs->by_slot[slot_of(type)] : NULL;
    /* Each bit quarters the squared error. */
    own.cost =
        set->costs ? NAN : (float)(weights * exp2(-16 * (double)form->storage.bytes / weights));
    return own;
}

static const TensorCandidate *tensor_candidates(CandidateSet *set, size_t tensor)
{
    const Layout *layout = set->layout;
    KindCandidates *kind = &set->by_kind[layout->catalog->kinds[tensor]];
    if (kind->by_label[0].type)
        return kind->by_label;
    kind->by_label[0] = tensor_candidate(set, tensor, choose_kept_type(layout, tensor));
    unsigned engines =
        engines_of(layout, tensor, choose_fitting_type(layout, tensor, set->leading));
    for (size_t i = 1; i < set->type_count; i++) {
        const Type *type = choose_fitting_type(layout, tensor, set->types[i]);
        bool loads = (engines_of(layout, tensor, type) & engines) == engines;
        kind->by_label[i] =
            loads ? tensor_candidate(set, tensor, type) : (TensorCandidate){.cost = NAN};
    }
    return kind->by_label;
}

bool candidates_covers(const Layout *layout, size_t tensor)
{
    return layout->choices[tensor].reason >= REASON_BUDGET &&
           !layout->catalog->tensors[tensor].unmixed && layout->catalog->facts[tensor].decodable;
}

static void add_tensor(const CandidateSet *set, size_t tensor, const TensorCandidate *own,
                       Candidate *candidate)
{
    const Catalog *catalog = set->layout->catalog;
    bool is_doubled = set->doubles_tied && catalog->tensors[tensor].tied;
    candidate->bytes += is_doubled ? 2 * own->bytes : own->bytes;
    candidate->bytes += own->parts ? (uint64_t)own->parts * catalog->name_bytes[tensor] : 0;
    candidate->cost += own->costs ? own->costs[tensor] : own->cost;
}

Candidate candidates_present(const CandidateSet *set, size_t first_tensor)
{
    Candidate candidate = {0};
    FOR_FUSED (member, set->layout->catalog, first_tensor) {
        TensorCandidate own = tensor_candidate(set, member, set->layout->tensors[member].type);
        if (candidates_covers(set->layout, member))
            add_tensor(set, member, &own, &candidate);
    }
    return candidate;
}

size_t candidates_of_item(CandidateSet *set, size_t first_tensor, Candidate *candidates)
{
    const Catalog *catalog = set->layout->catalog;
    for (size_t i = 0; i < set->type_count; i++)
        candidates[i] = (Candidate){.label = (uint8_t)i};
    FOR_FUSED (member, catalog, first_tensor) {
        if (!candidates_covers(set->layout, member))
            continue;
        const TensorCandidate *by_label = tensor_candidates(set, member);
        for (size_t i = 0; i < set->type_count; i++)
            add_tensor(set, member, &by_label[i], &candidates[i]);
    }
    /* An item can always be kept as it is. That candidate comes last, being the largest, and
     * replaces any that is neither smaller nor cheaper. */
    Candidate kept = candidates[0];
    kept.cost = isfinite(kept.cost) ? kept.cost : 0;
    size_t count = 0;
    for (size_t i = 1; i < set->type_count; i++)
        if (isfinite(candidates[i].cost) &&
            (candidates[i].bytes < kept.bytes || candidates[i].cost < kept.cost))
            candidates[count++] = candidates[i];
    candidates[count++] = kept;
    return count;
}

const Type *candidates_type(CandidateSet *set, size_t tensor, uint8_t label)
{
    return tensor_candidates(set, tensor)[label].type;
}

static bool is_in_scope(const ExportTensor *tensor, BudgetScope scope)
{
    return scope == SCOPE_ALL ||
           name_stays_in_system_memory(tensor->name) == (scope == SCOPE_EXPERTS);
}

CandidateSet *candidates_new(const Layout *layout, const Costs *costs, BudgetScope scope,
                             bool doubles_tied)
{
    CandidateSet *set = g_new(CandidateSet, 1);
    *set = (CandidateSet){layout,
                          costs,
                          doubles_tied,
                          .leading = leading_type(layout),
                          .items =
                              g_array_sized_new(FALSE, FALSE, sizeof(size_t), (guint)layout->count),
                          .by_kind = g_new0(KindCandidates, layout->catalog->kind_count)};
    list_types(set, set->leading);
    set->knapsack = knapsack_new(layout->count, set->type_count);
    g_autofree bool *listed = g_new0(bool, layout->count);
    for (size_t i = 0; i < layout->count; i++) {
        if (listed[i] || !candidates_covers(layout, i) ||
            !is_in_scope(&layout->catalog->tensors[i], scope))
            continue;
        FOR_FUSED (member, layout->catalog, i)
            listed[member] = true;
        Candidate candidates[KNAPSACK_MAX_CANDIDATES];
        knapsack_add(set->knapsack, candidates, candidates_of_item(set, i, candidates));
        g_array_append_val(set->items, i);
    }
    return set;
}

void candidates_free(CandidateSet *set)
{
    if (!set)
        return;
    g_array_unref(set->items);
    knapsack_free(set->knapsack);
    g_free(set->by_kind);
    g_free(set);
}

const Type **candidates_types(CandidateSet *set, const uint8_t *labels)
{
    const Layout *layout = set->layout;
    const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = layout->tensors[i].type;
    for (guint i = 0; i < set->items->len; i++)
        FOR_FUSED (member, layout->catalog, g_array_index(set->items, size_t, i))
            if (candidates_covers(layout, member))
                types[member] = candidates_type(set, member, labels[i]);
    return types;
}
