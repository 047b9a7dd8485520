#include "model/lora/targets.h"

#include "base/embedded.h"
#include "base/json.h"
#include "model/architecture.h"
#include "model/lora/names.h"

#include <string.h>

/* A component is a network of an all-in-one checkpoint: the denoiser, then the text encoders.
 * Tensors under no component's prefix have a scope of their own. */
enum { DENOISER = 0, COMPONENTS = 4, NO_COMPONENT = COMPONENTS, VISION_AND_AUDIO = COMPONENTS };

typedef struct {
    Tensor *tensor;
    const Tensor *duplicate; /* another tensor with this name */
    const json_t *rule;      /* its rule in data/architectures, for a GGUF; or NULL */
    unsigned chunk, chunks;  /* the name means part `chunk` of `chunks` of its rows */
} IndexEntry;

/* Each table is from a name, with dots and again with underscores, to an IndexEntry. */
typedef struct {
    GHashTable *whole;
    GHashTable *unwrapped; /* without the prefixes that transformers' classes add */
} IndexScope;

struct TargetIndex {
    Model *model;
    const LoraAdapter *adapter;
    json_t *renames;
    json_t *conversion; /* a GGUF file's architecture, as data/architectures has it; or NULL */
    json_t *experts;    /* data/experts.json, for a GGUF */
    CanonicalNames *names;
    IndexScope scopes[COMPONENTS + 1];
    GHashTable *canonical; /* from a canonical name to an IndexEntry */
};

static const json_t *component_prefixes(const TargetIndex *targets, unsigned component,
                                        const char *side)
{
    const json_t *components = json_object_get(targets->adapter->key_rules, "components");
    return json_object_get(json_array_get(components, component), side);
}

/* The rest of a name after one of the prefixes, or NULL if it has none. */
static const char *after_prefix(const json_t *prefixes, const char *name)
{
    size_t length = list_prefix_length(prefixes, name);
    return length > 0 ? name + length : NULL;
}

static const char *unwrapped(const TargetIndex *targets, const char *name)
{
    const json_t *wrappers = json_object_get(targets->adapter->key_rules, "wrappers");
    while (after_prefix(wrappers, name))
        name = after_prefix(wrappers, name);
    return name;
}

/* A name as kohya's trainer writes it, with underscores for dots. */
static char *flattened(const char *name)
{
    return g_strdelimit(g_strdup(name), ".", '_');
}

static void index_spelling(GHashTable *table, char *name, IndexEntry entry)
{
    IndexEntry *earlier = g_hash_table_lookup(table, name);
    if (!earlier) {
        g_hash_table_insert(table, name, g_memdup2(&entry, sizeof entry));
        return;
    }
    if (earlier->tensor != entry.tensor)
        earlier->duplicate = entry.tensor;
    g_free(name);
}

static void index_name(TargetIndex *targets, unsigned component, const char *name, IndexEntry entry)
{
    const IndexScope *scope = &targets->scopes[component];
    index_spelling(scope->whole, g_strdup(name), entry);
    index_spelling(scope->whole, flattened(name), entry);
    index_spelling(scope->unwrapped, g_strdup(unwrapped(targets, name)), entry);
    index_spelling(scope->unwrapped, flattened(unwrapped(targets, name)), entry);
}

static void index_plain(TargetIndex *targets, const char *name, IndexEntry entry)
{
    index_name(targets, NO_COMPONENT, name, entry);
    char *canonical = canonical_name(targets->names, name);
    g_auto(GStrv) chunks = canonical_chunks(targets->names, canonical);
    index_spelling(targets->canonical, canonical, entry);
    entry.chunks = chunks ? g_strv_length(chunks) : 0;
    for (entry.chunk = 0; entry.chunk < entry.chunks; entry.chunk++)
        index_spelling(targets->canonical, g_strdup(chunks[entry.chunk]), entry);
}

static void index_tensor(TargetIndex *targets, Tensor *tensor)
{
    bool placed = false;
    for (unsigned component = 0; component < COMPONENTS; component++) {
        const char *name =
            after_prefix(component_prefixes(targets, component, "in_model"), tensor->name);
        if (name)
            index_name(targets, component, name, (IndexEntry){.tensor = tensor});
        placed |= name != NULL;
    }
    if (!placed)
        index_plain(targets, tensor->name, (IndexEntry){.tensor = tensor});
}

/* Indexes a GGUF tensor under one of its rule's source names. `block` is NULL outside the blocks. A
 * stack of experts gets the name of a numbered expert, less the number; halves of a fused stack are
 * skipped. */
static void index_source_name(TargetIndex *targets, const char *source, const char *block,
                              IndexEntry entry)
{
    if (!source || g_str_has_suffix(source, ".gate") || g_str_has_suffix(source, ".up"))
        return;
    g_autoptr(GString) name = g_string_new(source);
    if (block)
        g_string_replace(name, "N", block, 1);
    if (g_string_replace(name, ".E.", ".", 1) > 0)
        g_string_replace(name, ".weight", "", 1);
    index_plain(targets, name->str, entry);
}

/* Indexes a GGUF tensor under the names that it may have been converted from. */
static void index_converted(TargetIndex *targets, Tensor *tensor)
{
    g_auto(GStrv) parts = g_strsplit(tensor->name, ".", 3);
    bool in_block = g_strv_length(parts) == 3 && strcmp(parts[0], "blk") == 0;
    g_autofree char *pattern =
        in_block ? g_strconcat("blk.N.", parts[2], NULL) : g_strdup(tensor->name);
    const json_t *rule = json_object_get(json_object_get(targets->conversion, "tensors"), pattern);
    if (!rule)
        rule = json_object_get(json_object_get(targets->experts, "tensors"), pattern);
    const char *block = in_block ? parts[1] : NULL;
    IndexEntry entry = {tensor, .rule = rule};
    index_source_name(targets, member_text(rule, "source"), block, entry);
    const json_t *spellings = json_object_get(rule, "spellings");
    for (size_t i = 0; i < json_array_size(spellings); i++)
        index_source_name(targets, json_string_value(json_array_get(spellings, i)), block, entry);
}

static GHashTable *entries_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

TargetIndex *targets_new(Model *model, const LoraAdapter *adapter)
{
    TargetIndex *targets = g_new(TargetIndex, 1);
    *targets = (TargetIndex){
        model, adapter, .renames = embedded_json("lora_renames.json"),
        .names = canonical_names_new(model, json_object_get(adapter->key_rules, "wrappers")),
        .canonical = entries_new()};
    for (size_t i = 0; i < G_N_ELEMENTS(targets->scopes); i++)
        targets->scopes[i] = (IndexScope){entries_new(), entries_new()};
    if (model->metadata) {
        targets->conversion = architecture_describe(model, model->architecture);
        /* A Mixtral's architecture is llama. */
        targets->experts = embedded_json("experts.json");
    }
    for (size_t i = 0; i < model->tensor_count; i++) {
        index_tensor(targets, &model->tensors[i]);
        if (targets->conversion)
            index_converted(targets, &model->tensors[i]);
    }
    return targets;
}

void targets_free(TargetIndex *targets)
{
    for (size_t i = 0; i < G_N_ELEMENTS(targets->scopes); i++) {
        g_hash_table_unref(targets->scopes[i].whole);
        g_hash_table_unref(targets->scopes[i].unwrapped);
    }
    g_hash_table_unref(targets->canonical);
    canonical_names_free(targets->names);
    json_decref(targets->conversion);
    json_decref(targets->experts);
    json_decref(targets->renames);
    g_free(targets);
}

Shape target_shape(const LoraTarget *target)
{
    const View *view = target->tensor->view;
    if (target->span.in_stack)
        return (Shape){2, {target->span.count, view->columns}};
    Shape shape = view->shape;
    shape.dims[0] = target->span.count;
    return shape;
}

static const IndexEntry *look_up_in(GHashTable *table, const char *layer, const char *suffix)
{
    g_autofree char *name = g_strconcat(layer, suffix, NULL);
    const IndexEntry *entry = g_hash_table_lookup(table, name);
    return entry ? entry : g_hash_table_lookup(table, g_strdelimit(name, ".", '_'));
}

static const IndexEntry *look_up(const TargetIndex *targets, const IndexScope *scope,
                                 const char *layer, ParameterKind parameter)
{
    /* FLUX's norms call their weight a scale. */
    static const char *const suffixes[][4] = {[PARAMETER_WEIGHT] = {".weight"},
                                              [PARAMETER_BIAS] = {".bias"},
                                              [PARAMETER_ANY] = {".weight", ".scale", ""}};
    const IndexEntry *entry = NULL;
    for (const char *const *suffix = suffixes[parameter]; *suffix && !entry; suffix++) {
        /* OpenCLIP's tensor of this name is the transpose of the module's weight. */
        if (!**suffix && g_str_has_suffix(layer, "text_projection"))
            break;
        entry = look_up_in(scope->whole, layer, *suffix);
        if (!entry)
            entry = look_up_in(scope->unwrapped, unwrapped(targets, layer), *suffix);
        if (!entry && scope == &targets->scopes[NO_COMPONENT]) {
            g_autofree char *name = g_strconcat(layer, *suffix, NULL);
            g_autofree char *canonical = canonical_name(targets->names, name);
            entry = g_hash_table_lookup(targets->canonical, canonical);
        }
    }
    return entry;
}

static bool refuse_ambiguous(const TargetIndex *targets, const char *module, const Tensor *one,
                             const Tensor *other, GError **error)
{
    return status_fail(error,
                       "%s: %s could be for %s or for %s; give its keys the tensor's full name",
                       targets->adapter->path, module, one->name, other->name);
}

/* The head_dim of attn_q or attn_k; 0 if the metadata does not divide the rows into heads of even
 * size. */
static size_t head_rows_of(const Model *model, const Tensor *tensor, uint64_t rows)
{
    uint64_t block = 0;
    gguf_split_block_name(tensor->name, &block);
    uint64_t heads = gguf_arch_count(model->metadata, "attention.head_count", block, 0);
    if (strstr(tensor->name, "attn_k"))
        heads = gguf_arch_count(model->metadata, "attention.head_count_kv", block, heads);
    return heads > 0 && heads < rows && rows % (2 * heads) == 0 ? rows / heads : 0;
}

/* Sets the target's tiling. False if the metadata does not say how the heads were tiled. */
static bool find_tiling(const Model *model, const json_t *rule, LoraTarget *target)
{
    const char *of_columns = member_text(rule, "tiled_columns");
    const char *width = of_columns ? of_columns : member_text(rule, "tiled_rows");
    if (!width)
        return true;
    uint64_t heads = gguf_arch_count(model->metadata, "ssm.time_step_rank", 0, 0);
    uint64_t keys = gguf_arch_count(model->metadata, "ssm.group_count", 0, 0);
    uint64_t size =
        g_str_equal(width, "1") ? heads : gguf_arch_count(model->metadata, "ssm.inner_size", 0, 0);
    const View *view = target->tensor->view;
    if (heads == 0 || keys == 0 || heads % keys != 0 || size == 0 || size % heads != 0 ||
        size > (of_columns ? view->columns : view->rows))
        return false;
    if (heads != keys)
        target->tiling = (HeadTiling){heads, keys, size / heads, of_columns != NULL};
    return true;
}

/* Fills a target from an index entry, with what is needed to undo GGUF's transform of the
 * tensor. */
static bool resolve_entry(const TargetIndex *targets, const char *module, const IndexEntry *entry,
                          LoraTarget *target, GError **error)
{
    if (entry->duplicate)
        return refuse_ambiguous(targets, module, entry->tensor, entry->duplicate, error);
    const Model *model = targets->model;
    const Shape *shape = &entry->tensor->view->shape;
    target->tensor = entry->tensor;
    target->span = (RowSpan){.count = shape->rank > 0 ? shape->dims[0] : 1};
    if (entry->chunks > 0) {
        target->span.count /= entry->chunks;
        target->span.first = entry->chunk * target->span.count;
    }
    const char *transform = member_text(entry->rule, "transform");
    target->transposed = g_strcmp0(transform, "transpose") == 0;
    target->plus_one = g_strcmp0(transform, "add_one") == 0;
    bool interleaved = g_strcmp0(transform, "interleave_heads") == 0;
    if (interleaved)
        target->span.head_rows = head_rows_of(model, entry->tensor, target->span.count);
    if ((interleaved && target->span.head_rows == 0) || !find_tiling(model, entry->rule, target))
        return status_fail(error,
                           "%s: its metadata does not say how %s divides into heads; merge the "
                           "LoRA into the model's safetensors instead",
                           model->path, entry->tensor->name);
    bool is_undone = !transform || target->transposed || target->plus_one || interleaved ||
                     g_str_equal(transform, "matrix_of_rows");
    return is_undone || status_fail(error,
                                    "%s: %s is not stored as it was trained; merge the LoRA into "
                                    "the model's safetensors instead",
                                    model->path, entry->tensor->name);
}

/* Finds the numbered expert OWNER.E.ROLE in a source that stacks its experts: in OWNER.ROLE, or in
 * a half of OWNER.gate_up_proj. */
static bool find_in_stack(const TargetIndex *targets, const char *module, LoraTarget *target,
                          GError **error)
{
    g_autofree char *weight = g_strconcat(module, ".weight", NULL);
    g_autofree char *canonical = canonical_name(targets->names, weight);
    g_auto(GStrv) parts =
        g_regex_split_simple("^(.+\\.)(\\d{1,9})\\.(\\w+)\\.weight$", canonical, 0, 0);
    if (g_strv_length(parts) < 4)
        return true;
    const char *owner = parts[1], *role = parts[3];
    uint64_t expert = g_ascii_strtoull(parts[2], NULL, 10);
    g_autofree char *whole = g_strconcat(owner, role, NULL);
    g_autofree char *fused = g_strconcat(owner, "gate_up_proj", NULL);
    const IndexEntry *entry = g_hash_table_lookup(targets->canonical, whole);
    bool is_up = g_str_equal(role, "up_proj");
    bool is_half = !entry && (is_up || g_str_equal(role, "gate_proj"));
    if (is_half)
        entry = g_hash_table_lookup(targets->canonical, fused);
    const Shape *shape = entry ? &entry->tensor->view->shape : NULL;
    if (!shape || shape->rank != 3 || expert >= shape->dims[0])
        return true;
    if (!resolve_entry(targets, module, entry, target, error))
        return false;
    uint64_t rows = is_half ? shape->dims[1] / 2 : shape->dims[1];
    uint64_t first = expert * shape->dims[1] + (is_half && is_up ? rows : 0);
    target->span = (RowSpan){first, rows, .in_stack = true};
    return true;
}

/* Narrows a fused layer's rows to the part that a rename means. `width` is the layer's number of
 * inputs. False if the layer has too few rows for the part. */
static bool narrow(RowSpan *span, const DiffusersRename *rename, uint64_t width)
{
    span->halves_swapped = rename->shift_first && span->count == 2 * width;
    if (rename->square < 0)
        return true;
    span->first = (uint64_t)rename->square * width;
    if (span->count < MAX(3 * width, span->first + 1))
        return false;
    span->count = rename->to_the_end ? span->count - span->first : width;
    return true;
}

static bool find_renamed(const TargetIndex *targets, const IndexScope *scope, const char *module,
                         const char *name, ParameterKind parameter, LoraTarget *target,
                         GError **error)
{
    g_autoptr(GArray) renames = renames_find(targets->renames, name);
    for (guint i = 0; i < renames->len; i++) {
        const DiffusersRename *rename = &g_array_index(renames, DiffusersRename, i);
        const IndexEntry *entry = look_up(targets, scope, rename->layer, parameter);
        const IndexEntry *weight = look_up(targets, scope, rename->layer, PARAMETER_ANY);
        LoraTarget found = *target;
        if (!entry || !weight)
            continue;
        if (!resolve_entry(targets, module, entry, &found, error))
            return false;
        if (!narrow(&found.span, rename, merged_width(&weight->tensor->view->shape)))
            continue;
        if (target->tensor && target->tensor != found.tensor)
            return refuse_ambiguous(targets, module, target->tensor, found.tensor, error);
        *target = found;
    }
    return true;
}

/* A module's name without its component's prefix. A module with no such prefix is the denoiser's,
 * if the model has one. */
static const char *split_component(const TargetIndex *targets, const char *module,
                                   unsigned *component)
{
    for (*component = 0; *component < COMPONENTS; ++*component) {
        const char *name = after_prefix(component_prefixes(targets, *component, "in_lora"), module);
        if (name)
            return name;
    }
    *component = DENOISER;
    return module;
}

bool targets_find(const TargetIndex *targets, const char *module, ParameterKind parameter,
                  LoraTarget *target, GError **error)
{
    *target = (LoraTarget){0};
    const IndexScope *plain = &targets->scopes[NO_COMPONENT];
    const IndexEntry *entry =
        look_up_in(plain->whole, module, parameter == PARAMETER_BIAS ? ".bias" : ".weight");
    if (entry)
        return resolve_entry(targets, module, entry, target, error);

    unsigned component;
    const char *name = split_component(targets, module, &component);
    const IndexScope *scope = &targets->scopes[component];
    if (g_hash_table_size(scope->whole) == 0) {
        scope = plain;
        target->presumed_encoder = component;
    }
    entry = look_up(targets, scope, name, parameter);
    if (entry)
        return resolve_entry(targets, module, entry, target, error);
    if (!find_renamed(targets, scope, module, name, parameter, target, error))
        return false;
    return target->tensor || parameter == PARAMETER_BIAS ||
           find_in_stack(targets, module, target, error);
}

unsigned targets_network(const TargetIndex *targets, const char *module, bool *may_be_absent)
{
    const json_t *towers = json_object_get(targets->adapter->key_rules, "vision_and_audio");
    if (targets->conversion && list_has_pattern_for(towers, unwrapped(targets, module))) {
        *may_be_absent = true;
        return VISION_AND_AUDIO;
    }
    unsigned component;
    bool is_named = split_component(targets, module, &component) != module;
    *may_be_absent = is_named && g_hash_table_size(targets->scopes[component].whole) == 0 &&
                     !targets->conversion;
    return component;
}

const char *targets_nearest(const TargetIndex *targets, const char *module)
{
    enum { MAX_STEPS = 1 << 27 }; /* of the comparisons, so that the message comes at once */
    unsigned component;
    g_autofree char *weight =
        g_strconcat(split_component(targets, module, &component), ".weight", NULL);
    g_autofree char *wanted = flattened(weight);
    const Model *model = targets->model;
    const char *nearest = NULL;
    size_t least = SIZE_MAX, steps = 0;
    for (size_t i = 0; i < model->tensor_count && steps < MAX_STEPS; i++) {
        g_autofree char *name = flattened(model->tensors[i].name);
        size_t distance = text_distance(wanted, name);
        steps += strlen(wanted) * strlen(name);
        if (distance < least) {
            least = distance;
            nearest = model->tensors[i].name;
        }
    }
    return nearest;
}
