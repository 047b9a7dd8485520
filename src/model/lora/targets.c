#include "model/lora/targets.h"

#include "base/embedded.h"
#include "format/json_members.h"
#include "model/export/architecture.h"
#include "model/lora/renames.h"

#include <string.h>

/* A component is a network of an all-in-one checkpoint: the denoiser, then the text encoders.
 * Tensors under no component's prefix have a scope of their own. */
enum { DENOISER = 0, COMPONENTS = 4, NO_COMPONENT = COMPONENTS };

typedef struct {
    Tensor *tensor;
    const Tensor *rival;   /* another tensor with this name */
    const char *transform; /* interned, as data/architectures names it; or NULL */
} Entry;

/* Each table is from a name, with dots and again with underscores, to an Entry. */
typedef struct {
    GHashTable *whole;
    GHashTable *unwrapped; /* without the prefixes that transformers' classes add */
} Scope;

struct Targets {
    Model *model;
    const Adapter *adapter;
    json_t *renames;
    Scope scopes[COMPONENTS + 1];
};

static const json_t *component_prefixes(const Targets *targets, unsigned component,
                                        const char *side)
{
    const json_t *components = json_object_get(targets->adapter->spellings, "components");
    return json_object_get(json_array_get(components, component), side);
}

/* NULL if the name has none of the prefixes. */
static const char *after_prefix(const json_t *prefixes, const char *name)
{
    size_t length = list_prefix_length(prefixes, name);
    return length > 0 ? name + length : NULL;
}

static const char *unwrapped(const Targets *targets, const char *name)
{
    const json_t *wrappers = json_object_get(targets->adapter->spellings, "wrappers");
    for (const char *rest; (rest = after_prefix(wrappers, name));)
        name = rest;
    return name;
}

static char *flattened(const char *name)
{
    return g_strdelimit(g_strdup(name), ".", '_');
}

static void index_spelling(GHashTable *table, char *name, Entry entry)
{
    Entry *earlier = g_hash_table_lookup(table, name);
    if (!earlier) {
        g_hash_table_insert(table, name, g_memdup2(&entry, sizeof entry));
        return;
    }
    if (earlier->tensor != entry.tensor)
        earlier->rival = entry.tensor;
    g_free(name);
}

static void index_name(Targets *targets, unsigned component, const char *name, Entry entry)
{
    const Scope *scope = &targets->scopes[component];
    index_spelling(scope->whole, g_strdup(name), entry);
    index_spelling(scope->whole, flattened(name), entry);
    index_spelling(scope->unwrapped, g_strdup(unwrapped(targets, name)), entry);
    index_spelling(scope->unwrapped, flattened(unwrapped(targets, name)), entry);
}

static void index_tensor(Targets *targets, Tensor *tensor)
{
    bool placed = false;
    for (unsigned component = 0; component < COMPONENTS; component++) {
        const char *name =
            after_prefix(component_prefixes(targets, component, "in_model"), tensor->name);
        if (name)
            index_name(targets, component, name, (Entry){.tensor = tensor});
        placed |= name != NULL;
    }
    if (!placed)
        index_name(targets, NO_COMPONENT, tensor->name, (Entry){.tensor = tensor});
}

/* Gives a GGUF file's tensor the name that it was converted from. */
static void index_converted(Targets *targets, const json_t *rules, Tensor *tensor)
{
    g_auto(GStrv) parts = g_strsplit(tensor->name, ".", 3);
    bool in_block = g_strv_length(parts) == 3 && strcmp(parts[0], "blk") == 0;
    g_autofree char *pattern =
        in_block ? g_strconcat("blk.N.", parts[2], NULL) : g_strdup(tensor->name);
    const json_t *rule = json_object_get(rules, pattern);
    if (!rule)
        return;
    g_autoptr(GString) name = g_string_new(member_text(rule, "source"));
    if (in_block)
        g_string_replace(name, "N", parts[1], 1);
    index_name(targets, NO_COMPONENT, name->str,
               (Entry){tensor, .transform = g_intern_string(member_text(rule, "transform"))});
}

Targets *targets_new(Model *model, const Adapter *adapter)
{
    Targets *targets = g_new(Targets, 1);
    *targets = (Targets){model, adapter, .renames = embedded_json("lora_renames.json")};
    for (size_t i = 0; i < G_N_ELEMENTS(targets->scopes); i++)
        targets->scopes[i] =
            (Scope){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    g_autoptr(Architecture) converted = model->metadata ? architecture_open(model, NULL) : NULL;
    for (size_t i = 0; i < model->tensor_count; i++) {
        index_tensor(targets, &model->tensors[i]);
        if (converted)
            index_converted(targets, architecture_part(converted, "tensors"), &model->tensors[i]);
    }
    return targets;
}

void targets_free(Targets *targets)
{
    for (size_t i = 0; i < G_N_ELEMENTS(targets->scopes); i++) {
        g_hash_table_unref(targets->scopes[i].whole);
        g_hash_table_unref(targets->scopes[i].unwrapped);
    }
    json_decref(targets->renames);
    g_free(targets);
}

static const Entry *look_up_in(GHashTable *table, const char *layer, const char *suffix)
{
    g_autofree char *name = g_strconcat(layer, suffix, NULL);
    const Entry *entry = g_hash_table_lookup(table, name);
    return entry ? entry : g_hash_table_lookup(table, g_strdelimit(name, ".", '_'));
}

static const Entry *look_up(const Targets *targets, const Scope *scope, const char *layer,
                            Parameter parameter)
{
    /* FLUX's norms call their weight a scale. */
    static const char *const suffixes[][4] = {[PARAMETER_WEIGHT] = {".weight"},
                                              [PARAMETER_BIAS] = {".bias"},
                                              [PARAMETER_ANY] = {".weight", ".scale", ""}};
    const Entry *entry = NULL;
    for (const char *const *suffix = suffixes[parameter]; *suffix && !entry; suffix++) {
        /* OpenCLIP's tensor of this name is the transpose of the module's weight. */
        if (!**suffix && g_str_has_suffix(layer, "text_projection"))
            break;
        entry = look_up_in(scope->whole, layer, *suffix);
        if (!entry)
            entry = look_up_in(scope->unwrapped, unwrapped(targets, layer), *suffix);
    }
    return entry;
}

static bool refuse_rivals(const Targets *targets, const char *module, const Tensor *one,
                          const Tensor *other, GError **error)
{
    return status_fail(error,
                       "%s: %s could be for %s or for %s; give its keys the tensor's full name",
                       targets->adapter->path, module, one->name, other->name);
}

/* 0 where the metadata does not divide the rows into even heads. */
static size_t head_rows_of(const Model *model, const Tensor *tensor, uint64_t rows)
{
    g_autofree char *key = g_strconcat(model->architecture, ".attention.head_count", NULL);
    g_autofree char *grouped_key = g_strconcat(key, "_kv", NULL);
    uint64_t heads = gguf_get_count(model->metadata, key, 0);
    if (strstr(tensor->name, "attn_k"))
        heads = gguf_get_count(model->metadata, grouped_key, heads);
    return heads > 0 && heads < rows && rows % (2 * heads) == 0 ? rows / heads : 0;
}

static bool aim(const Targets *targets, const char *module, const Entry *entry, Target *target,
                GError **error)
{
    if (entry->rival)
        return refuse_rivals(targets, module, entry->tensor, entry->rival, error);
    const Shape *shape = &entry->tensor->view->shape;
    target->tensor = entry->tensor;
    target->span = (RowSpan){.count = shape->rank > 0 ? shape->dims[0] : 1};
    target->transposed = g_strcmp0(entry->transform, "transpose") == 0;
    target->plus_one = g_strcmp0(entry->transform, "add_one") == 0;
    if (g_strcmp0(entry->transform, "interleave_heads") != 0)
        return true;
    target->span.head_rows = head_rows_of(targets->model, entry->tensor, target->span.count);
    return target->span.head_rows > 0 ||
           status_fail(error,
                       "%s: its metadata does not say how %s divides into heads; merge the LoRA "
                       "into the model's safetensors instead",
                       targets->model->path, entry->tensor->name);
}

/* `width` is that of the layer's weight. False where the layer is too short for the part. */
static bool narrow(RowSpan *span, const Rename *rename, uint64_t width)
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

static bool find_renamed(const Targets *targets, const Scope *scope, const char *module,
                         const char *name, Parameter parameter, Target *target, GError **error)
{
    g_autoptr(GArray) renames = renames_find(targets->renames, name);
    for (guint i = 0; i < renames->len; i++) {
        const Rename *rename = &g_array_index(renames, Rename, i);
        const Entry *entry = look_up(targets, scope, rename->layer, parameter);
        const Entry *weight = look_up(targets, scope, rename->layer, PARAMETER_ANY);
        Target found = *target;
        if (!entry || !weight)
            continue;
        if (!aim(targets, module, entry, &found, error))
            return false;
        if (!narrow(&found.span, rename, merged_width(&weight->tensor->view->shape)))
            continue;
        if (target->tensor && target->tensor != found.tensor)
            return refuse_rivals(targets, module, target->tensor, found.tensor, error);
        *target = found;
    }
    return true;
}

/* A module with no component's prefix is the denoiser's, if the model has one. */
static const char *split_component(const Targets *targets, const char *module, unsigned *component)
{
    for (*component = 0; *component < COMPONENTS; ++*component) {
        const char *name = after_prefix(component_prefixes(targets, *component, "in_lora"), module);
        if (name)
            return name;
    }
    *component = DENOISER;
    return module;
}

bool targets_find(const Targets *targets, const char *module, Parameter parameter, Target *target,
                  GError **error)
{
    *target = (Target){0};
    const Scope *plain = &targets->scopes[NO_COMPONENT];
    const Entry *entry =
        look_up_in(plain->whole, module, parameter == PARAMETER_BIAS ? ".bias" : ".weight");
    if (entry)
        return aim(targets, module, entry, target, error);

    unsigned component;
    const char *name = split_component(targets, module, &component);
    const Scope *scope = &targets->scopes[component];
    if (g_hash_table_size(scope->whole) == 0) {
        scope = plain;
        target->presumed_encoder = component;
    }
    entry = look_up(targets, scope, name, parameter);
    return entry ? aim(targets, module, entry, target, error)
                 : find_renamed(targets, scope, module, name, parameter, target, error);
}

const char *targets_nearest(const Targets *targets, const char *module)
{
    enum { MOST_STEPS = 1 << 27 }; /* of the comparisons, so that the message comes at once */
    unsigned component;
    g_autofree char *weight =
        g_strconcat(split_component(targets, module, &component), ".weight", NULL);
    g_autofree char *wanted = flattened(weight);
    const Model *model = targets->model;
    const char *nearest = NULL;
    size_t least = SIZE_MAX, steps = 0;
    for (size_t i = 0; i < model->tensor_count && steps < MOST_STEPS; i++) {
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
