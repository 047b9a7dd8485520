#include "plan/select/budget.h"

#include "container/tensor_name.h"
#include "plan/layout/steps.h"
#include "plan/select/candidates.h"

#include <inttypes.h>
#include <math.h>

/* A mix should leave no more of its budget than this, and one that does is warned of. */
static uint64_t max_unspent(uint64_t limit)
{
    return (uint64_t)(0.005 * (double)limit);
}

static char *cite_budget(const Layout *layout, OptionId option)
{
    return choose_citation(option, plan_value(layout->plan, option, 0));
}

static bool check_one_budget(const Layout *layout, OptionId first, GError **error)
{
    for (OptionId option = first + 1; option <= OPTION_FIT; option++) {
        if (!plan_text(layout->plan, option))
            continue;
        status_set(error, STATUS_USAGE, "%s and %s are both budgets; keep one", options[first].name,
                   options[option].name);
        return plan_cite(layout->plan, option, error);
    }
    return true;
}

static double all_weights(const Layout *layout)
{
    uint64_t weights = 0;
    for (size_t i = 0; i < layout->count; i++)
        weights += catalog_weights(layout->catalog, i);
    return (double)MAX(weights, 1);
}

/* The budget in bytes: of files, or under --fit of memory. */
static uint64_t stated_bytes(const Layout *layout, OptionId option)
{
    const char *text = plan_text(layout->plan, option);
    uint64_t bytes = 0;
    if (option != OPTION_BPW)
        return text_parse_bytes(text, &bytes) ? bytes : 0;
    return (uint64_t)MIN(g_ascii_strtod(text, NULL) * all_weights(layout) / 8, 0x1p63);
}

static bool find_inference_memory(Layout *layout, GError **error)
{
    if (!(layout->target.format->loaded_by & ENGINE_LLAMA_CPP)) {
        status_fail(error,
                    "--fit counts what llama.cpp needs, so it serves GGUF and not %s; use --size",
                    layout->target.format->name);
        return plan_cite(layout->plan, OPTION_FIT, error);
    }
    const Export *export = layout->catalog->export;
    const char *context = plan_text(layout->plan, OPTION_CONTEXT);
    const char *cache_type = plan_text(layout->plan, OPTION_CACHE_TYPE);
    layout->fit.inference =
        (InferenceMemory){.context = context ? g_ascii_strtoull(context, NULL, 10)
                                             : inference_memory_default_context(export),
                          .cache_type = cache_type ? type_named(cache_type) : type_get(TYPE_F16),
                          .experts_apart = plan_text(layout->plan, OPTION_RAM) != NULL};
    if (layout->projector) {
        layout->fit.inference.projector = layout->projector->bytes;
        layout->fit.inference.projector_compute = layout->catalog->projector.compute;
    }
    return inference_memory_find(export, &layout->fit.inference, layout->warnings, error);
}

static uint64_t padded_bytes(const Layout *layout, size_t tensor, const Type *type)
{
    return container_padded(layout_container(layout),
                            layout_form(layout, tensor, type)->storage.bytes);
}

/* llama.cpp loads a tied embedding a second time wherever the output layer lies in other memory
 * than the input's: on a GPU, or repacked for the CPU. */
static bool doubles_tied(const Layout *layout)
{
    return layout->fit.inference.context > 0 && !layout->fit.inference.lacks_output;
}

static uint64_t tied_bytes(const Layout *layout, const Type *const *types)
{
    uint64_t bytes = 0;
    for (size_t i = 0; doubles_tied(layout) && i < layout->count; i++)
        if (layout->catalog->tensors[i].tied)
            bytes += padded_bytes(layout, i, types[i]);
    return bytes;
}

/* `types` may be NULL, for the layout's own. */
static uint64_t expert_bytes(const Layout *layout, const Type *const *types)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (name_stays_in_system_memory(layout->catalog->tensors[i].name))
            bytes += padded_bytes(layout, i, types ? types[i] : layout->tensors[i].type);
    return bytes;
}

/* A type for every tensor, and the exact bytes that those types come to. */
typedef struct {
    const Type **types;
    uint64_t files, tied;
    uint64_t total; /* the left side of the constraint */
} TypeMix;

static void mix_clear(TypeMix *mix)
{
    g_free(mix->types);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TypeMix, mix_clear)

static bool size_mix(TypeMix *mix, CandidateSet *set, const uint8_t *labels, GError **error)
{
    const InferenceMemory *inference = &set->layout->fit.inference;
    g_free(mix->types);
    mix->types = candidates_types(set, labels);
    if (!layout_bytes_with(set->layout, mix->types, &mix->files, error))
        return false;
    mix->tied = tied_bytes(set->layout, mix->types);
    mix->total =
        mix->files - set->layout->fit.experts + mix->tied + inference_memory_bytes(inference);
    return true;
}

static bool is_mostly_too_narrow(const Layout *layout)
{
    uint64_t narrow = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (layout_allows(layout, i, type_get(TYPE_Q8_0)) &&
            !layout_allows(layout, i, type_get(TYPE_Q2_K)))
            narrow += catalog_weights(layout->catalog, i);
    return 2 * (double)narrow > all_weights(layout);
}

static const char *note_on_unit(const Layout *layout, OptionId option)
{
    const char *stated = plan_text(layout->plan, option);
    return option != OPTION_BPW && g_ascii_isdigit(stated[strlen(stated) - 1])
               ? " (bytes, without a unit such as GiB)"
               : "";
}

/* Advice to end a refusal with, punctuation included, as a new string that may be empty. */
static char *way_to_less(const Layout *layout, OptionId option)
{
    const Format *format = layout->target.format;
    if (layout->preset->copies)
        return g_strdup("; name a --type, since the source is otherwise copied");
    if (option == OPTION_FIT && !layout->fit.ram && expert_bytes(layout, NULL) > 0)
        return g_strdup("; --ram SIZE keeps the experts in system memory");
    if (option == OPTION_FIT && layout->projector)
        return g_strdup(
            "; --mmproj none, a shorter --context or a narrower --cache-type needs less");
    if (option == OPTION_FIT && layout->fit.inference.is_encoder)
        return g_strdup("; a shorter --context needs less");
    if (option == OPTION_FIT)
        return g_strdup("; a shorter --context or a narrower --cache-type needs less");
    if (plan_count(layout->plan, OPTION_EXCLUDE) + plan_count(layout->plan, OPTION_SET) > 0)
        return g_strdup(" with these rules and exclusions");
    if (format->block_types && is_mostly_too_narrow(layout))
        return g_strdup(
            ", since most of its rows do not divide by 256, as the types under 4 bits need");
    const char *advice =
        format->narrower_types ? format->narrower_types(layout->preset->base) : NULL;
    return advice ? g_strconcat("; ", advice, NULL) : g_strdup("");
}

static bool refuse_budget(const Layout *layout, OptionId option, const TypeMix *smallest,
                          GError **error)
{
    g_autofree char *citation = cite_budget(layout, option);
    g_autofree char *advice = way_to_less(layout, option);
    const InferenceMemory *inference = &layout->fit.inference;
    uint64_t least =
        option == OPTION_FIT ? inference_memory_with_margin(smallest->total) : smallest->total;
    ShortText detail =
        option == OPTION_FIT
            ? text_short(
                  "%s of them %scache, buffers and margin",
                  text_bytes(inference_memory_bytes(inference) + least - smallest->total).text,
                  layout->projector ? "projector, " : "")
            : text_short("%.3f bits per weight",
                         ceil(8000.0 * (double)smallest->files / all_weights(layout)) / 1000);
    return status_fail(
        error, "%s%s is too little for %s: the smallest possible is %s (%" PRIu64 " bytes, %s)%s",
        citation, note_on_unit(layout, option), layout->catalog->model->path,
        text_bytes_up(least).text, least, detail.text, advice);
}

/* Replaces `mix`, which starts as the smallest, with the best one within the limit. `*lossless`
 * says whether that is the cheapest of all.
 *
 * The knapsack's bytes leave out the fixed tensors, and have the header only roughly. So its
 * capacity is its smallest total plus what the smallest mix leaves of the limit, and a solution
 * whose exact size passes the limit is solved again with the excess taken off. */
static bool solve_within(TypeMix *mix, CandidateSet *set, uint64_t limit, bool *lossless,
                         GError **error)
{
    g_autofree uint8_t *labels = g_new(uint8_t, set->items->len);
    uint64_t smallest = knapsack_smallest(set->knapsack, NULL).bytes;
    uint64_t capacity = smallest + MIN(limit - mix->total, INT64_MAX);
    /* The cheapest mix is sized exactly if it comes within a sixteenth of fitting. */
    uint64_t cheapest = knapsack_cheapest(set->knapsack, labels).bytes;
    if (cheapest - cheapest / 16 <= capacity) {
        if (!size_mix(mix, set, labels, error))
            return false;
        *lossless = mix->total <= limit;
        if (*lossless)
            return true;
    }
    for (;;) {
        uint64_t taken = knapsack_solve(set->knapsack, capacity, max_unspent(limit), labels).bytes;
        if (!size_mix(mix, set, labels, error))
            return false;
        if (mix->total <= limit)
            return true;
        capacity = taken - MIN(mix->total - limit, taken);
    }
}

/* A GGUF file is labelled, and named, after the type that holds most of its weights. */
static const Preset *describing_preset(const Layout *layout)
{
    uint64_t weights[TYPE_ENCODED_COUNT] = {0};
    TypeId commonest = TYPE_F32;
    for (size_t i = 0; i < layout->count; i++) {
        unsigned id = type_index(layout->tensors[i].type);
        if (id >= TYPE_ENCODED_COUNT)
            continue;
        weights[id] += catalog_weights(layout->catalog, i);
        if (weights[id] > weights[commonest])
            commonest = id;
    }
    return preset_of_type(type_get(commonest));
}

static void warn_of_unspent(Layout *layout, OptionId option, uint64_t limit, uint64_t spent,
                            bool lossless)
{
    if (!layout->costs || limit - spent <= max_unspent(limit))
        return;
    g_autofree char *citation = cite_budget(layout, option);
    warnings_add(layout->warnings, "budget-unspent", "%s leaves %s unspent, since %s", citation,
                 text_bytes(limit - spent).text,
                 lossless ? "every tensor that it governs is already lossless"
                          : "the steps between types are too coarse to fill it");
}

static const Costs *costs_of(const Layout *layout)
{
    return layout->costs ? layout->costs : layout->interim_costs;
}

/* The two memories share nothing, so the experts' types are chosen first, and by themselves. */
static bool choose_experts(Layout *layout, GError **error)
{
    const char *path = layout->catalog->model->path;
    g_autofree char *citation = cite_budget(layout, OPTION_RAM);
    bool has_experts = false;
    for (size_t i = 0; i < layout->count; i++)
        has_experts |= name_is_expert_stack(layout->catalog->tensors[i].name);
    if (!has_experts)
        return status_fail(error, "%s holds a mixture's experts, and %s has none; leave it out",
                           citation, path);
    uint64_t limit = stated_bytes(layout, OPTION_RAM);
    g_autoptr(CandidateSet) set = candidates_new(layout, costs_of(layout), SCOPE_EXPERTS, false);
    g_autofree uint8_t *labels = g_new(uint8_t, set->items->len);
    uint64_t chosen = knapsack_smallest(set->knapsack, labels).bytes;
    g_autofree const Type **smallest = candidates_types(set, labels);
    uint64_t least = expert_bytes(layout, smallest);
    if (least > limit)
        return status_fail(
            error,
            "%s%s is too little for the experts of %s: the smallest possible is %s (%" PRIu64
            " bytes)",
            citation, note_on_unit(layout, OPTION_RAM), path, text_bytes_up(least).text, least);
    uint64_t capacity = chosen + MIN(limit - least, INT64_MAX);
    bool lossless = knapsack_cheapest(set->knapsack, labels).bytes <= capacity;
    if (!lossless)
        knapsack_solve(set->knapsack, capacity, max_unspent(limit), labels);
    g_autofree const Type **types = candidates_types(set, labels);
    for (size_t i = 0; i < layout->count; i++)
        layout->tensors[i].type = types[i];
    layout->fit.ram = limit;
    layout->fit.experts = expert_bytes(layout, NULL);
    warn_of_unspent(layout, OPTION_RAM, limit, layout->fit.experts, lossless);
    return true;
}

bool choose_by_budget(Layout *layout, GError **error)
{
    OptionId option = plan_budget(layout->plan);
    if (option == OPTION_COUNT || plan_is_off(layout->plan))
        return true;
    if (!check_one_budget(layout, option, error) ||
        (option == OPTION_FIT && !find_inference_memory(layout, error)) ||
        (layout->fit.inference.experts_apart && !choose_experts(layout, error)))
        return false;
    uint64_t memory = option == OPTION_FIT ? stated_bytes(layout, option) : 0;
    uint64_t limit = stated_bytes(layout, option) - inference_memory_margin(memory);
    g_autoptr(CandidateSet) set = candidates_new(
        layout, costs_of(layout), layout->fit.ram ? SCOPE_ALL_BUT_EXPERTS : SCOPE_ALL,
        option == OPTION_FIT && doubles_tied(layout));

    g_autofree uint8_t *labels = g_new(uint8_t, set->items->len);
    knapsack_smallest(set->knapsack, labels);
    g_auto(TypeMix) mix = {0};
    if (!size_mix(&mix, set, labels, error))
        return false;
    if (mix.total > limit)
        return refuse_budget(layout, option, &mix, error);
    bool lossless = false;
    if (!solve_within(&mix, set, limit, &lossless, error))
        return false;

    for (size_t i = 0; i < layout->count; i++) {
        if (!candidates_covers(layout, i))
            continue;
        layout->tensors[i].type = mix.types[i];
        layout->choices[i] = (TypeChoice){REASON_BUDGET, .wanted = mix.types[i]};
    }
    if (layout->target.format->mixes_types && !layout->preset->copies)
        layout->preset = describing_preset(layout);
    /* The size of the files that would use the whole limit. */
    layout->budget = mix.files + (limit - mix.total);
    layout->fit.memory = memory;
    layout->fit.tied = mix.tied;
    warn_of_unspent(layout, option, limit, mix.total, lossless);
    return true;
}

double budget_tensor_cost(const Layout *layout, const Costs *costs, size_t tensor)
{
    const Placement *placed = &layout->tensors[tensor];
    return placed->form->storage.copied ? 0
                                        : costs_get(costs, layout->catalog, tensor, placed->type);
}

double budget_cost(const Layout *layout, const Costs *costs)
{
    double sum = 0;
    for (size_t i = 0; i < layout->count; i++)
        sum += budget_tensor_cost(layout, costs, i);
    return sum;
}

/* Sizing cannot fail, since the layout has been sized once. */
static uint64_t bytes_at(CandidateSet *set, KnapsackTotal (*pick)(const Knapsack *, uint8_t *))
{
    g_autofree uint8_t *labels = g_new(uint8_t, set->items->len);
    pick(set->knapsack, labels);
    g_autofree const Type **types = candidates_types(set, labels);
    uint64_t bytes = 0;
    layout_bytes_with(set->layout, types, &bytes, NULL);
    return bytes;
}

SizeRange budget_range(const Layout *layout)
{
    g_autoptr(CandidateSet) set = candidates_new(
        layout, layout->costs, layout->fit.ram ? SCOPE_ALL_BUT_EXPERTS : SCOPE_ALL, false);
    return (SizeRange){bytes_at(set, knapsack_smallest), bytes_at(set, knapsack_cheapest)};
}

static bool is_better(const Upgrade *upgrade, const Upgrade *other)
{
    return upgrade->saving * (double)other->bytes > other->saving * (double)upgrade->bytes;
}

/* The upgrade of the item that saves most for each byte; with a saving of 0 if there is none. */
static Upgrade best_step_up(CandidateSet *set, size_t tensor)
{
    const Layout *layout = set->layout;
    Candidate candidates[KNAPSACK_MAX_CANDIDATES];
    size_t count = candidates_of_item(set, tensor, candidates);
    Candidate now = candidates_present(set, tensor);
    Upgrade best = {.bytes = 1};
    for (const Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        Upgrade step = {tensor, NULL, candidate->bytes - now.bytes,
                        (double)now.cost - candidate->cost};
        if (candidate->bytes <= now.bytes || !is_better(&step, &best))
            continue;
        step.type = candidates_type(set, tensor, candidate->label);
        if (layout_allows(layout, tensor, step.type))
            best = step;
    }
    return best;
}

GArray *budget_upgrades(const Layout *layout, const Costs *costs, size_t count)
{
    g_autoptr(CandidateSet) set = candidates_new(layout, costs, SCOPE_ALL, false);
    GArray *upgrades = g_array_new(FALSE, FALSE, sizeof(Upgrade));
    for (guint i = 0; i < set->items->len; i++) {
        Upgrade upgrade = best_step_up(set, g_array_index(set->items, size_t, i));
        guint place = upgrades->len;
        while (place > 0 && is_better(&upgrade, &g_array_index(upgrades, Upgrade, place - 1)))
            place--;
        if (upgrade.saving > 0 && place < count) {
            g_array_insert_val(upgrades, place, upgrade);
            g_array_set_size(upgrades, (guint)MIN(upgrades->len, count));
        }
    }
    return upgrades;
}
