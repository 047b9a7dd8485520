#include "model/lora/lora.h"

#include "model/lora/changes.h"
#include "model/lora/tied_output.h"

#include <inttypes.h>
#include <string.h>

/* What a module's keys do, in order: a saved layer is what the product was trained on. */
static const struct {
    KeyKind kind;
    Parameter parameter;
} steps[] = {{KEY_SAVED, PARAMETER_ANY},      {KEY_SAVED_BIAS, PARAMETER_BIAS},
             {KEY_DOWN, PARAMETER_WEIGHT},    {KEY_UP_BIAS, PARAMETER_BIAS},
             {KEY_DIFFERENCE, PARAMETER_ANY}, {KEY_BIAS_DIFFERENCE, PARAMETER_BIAS}};

typedef struct {
    Merger merger;
    Targets *targets;
    TiedOutput tied;
    unsigned other_encoders; /* a bit for each text encoder that the model is not */
    GHashTable *claims;      /* from some rows and a kind of key, to the key that changed them */
    bool changed_tied;
    size_t matched_keys; /* not counting saved tensors, which alone make no LoRA */
    size_t unmatched_keys;
    const char *example_key, *example_module;
} Merge;

static void merge_clear(Merge *merge)
{
    targets_free(merge->targets);
    g_hash_table_unref(merge->claims);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Merge, merge_clear)

static bool is_saved(KeyKind kind)
{
    return kind == KEY_SAVED || kind == KEY_SAVED_BIAS;
}

static bool is_tied(const Merge *merge, const Tensor *tensor)
{
    return tensor && (tensor == merge->tied.embedding || tensor == merge->tied.copy);
}

static bool find_target(const Merge *merge, const char *module, Parameter parameter, Target *target,
                        GError **error)
{
    if (!targets_find(merge->targets, module, parameter, target, error))
        return false;
    Tensor *embedding = merge->tied.embedding;
    if (merge->other_encoders >> target->presumed_encoder & 1)
        target->tensor = NULL;
    else if (!target->tensor && embedding && parameter != PARAMETER_BIAS &&
             tied_output_is_named(module))
        *target = (Target){embedding, .span.count = embedding->view->rows};
    return true;
}

/* PEFT trains a copy of each of modules_to_save, which ends a tie. So does a change of one of two
 * stored copies. */
static bool must_untie(const Merge *merge)
{
    const Merger *merger = &merge->merger;
    bool kept = lora_config_flag(merger->config, "ensure_weight_tying");
    for (guint i = 0; merge->tied.embedding && i < merger->adapter->modules->len; i++) {
        const LoraModule *module = merger->adapter->modules->pdata[i];
        Target target;
        if (find_target(merge, module->name, PARAMETER_WEIGHT, &target, NULL) &&
            is_tied(merge, target.tensor) &&
            (merge->tied.copy || (!kept && lora_config_trains_whole(merger->config, module))))
            return true;
    }
    return false;
}

static bool settle_tie(Merge *merge, GError **error)
{
    Model *model = merge->merger.model;
    const Adapter *adapter = merge->merger.adapter;
    merge->tied = tied_output_find(model, merge->targets, adapter);
    if (merge->merger.strength == 0 || !must_untie(merge))
        return true;
    if (!tied_output_untie(model, &merge->tied, error))
        return false;
    warnings_add(model->warnings,
                 "%s: changes the embedding and the output layer apart, so they are no longer tied",
                 adapter->path);
    merge->tied = (TiedOutput){0};
    targets_free(merge->targets);
    merge->targets = targets_new(model, adapter);
    return true;
}

/* SDXL's two text encoders name their layers alike, so only the shapes tell which one is in a file
 * of its own. */
static unsigned find_other_encoders(const Merge *merge)
{
    unsigned fitting = 0, misfitting = 0;
    const GPtrArray *modules = merge->merger.adapter->modules;
    for (guint i = 0; i < modules->len; i++) {
        const LoraModule *module = modules->pdata[i];
        Target target;
        if (module->keys[KEY_DOWN] &&
            find_target(merge, module->name, PARAMETER_WEIGHT, &target, NULL) && target.tensor &&
            target.presumed_encoder > 0)
            *(merger_pair_fits(&merge->merger, module, &target) ? &fitting : &misfitting) |=
                1U << target.presumed_encoder;
    }
    return fitting & ~misfitting ? misfitting : 0;
}

static size_t keys_in_step(const LoraModule *module, KeyKind kind)
{
    return kind != KEY_DOWN ? 1 : 2U + !!module->keys[KEY_ALPHA] + !!module->keys[KEY_MAGNITUDE];
}

/* A key of an unknown kind on a layer that exists may change it in some other way. */
static bool check_unmatched(const Merge *merge, const LoraModule *module, KeyKind kind,
                            GError **error)
{
    const char *dot = strrchr(module->name, '.');
    if (kind != KEY_UP_BIAS && !(is_saved(kind) && dot))
        return true;
    g_autofree char *layer = kind == KEY_UP_BIAS
                                 ? g_strdup(module->name)
                                 : g_strndup(module->name, (size_t)(dot - module->name));
    Target target;
    if (!find_target(merge, layer, PARAMETER_WEIGHT, &target, error))
        return false;
    return !target.tensor || status_fail(error, "%s: %s %s %s; %s", merge->merger.adapter->path,
                                         module->keys[kind]->name,
                                         kind == KEY_UP_BIAS ? "needs a bias beside"
                                                             : "is an unknown kind of change to",
                                         target.tensor->name, LORA_MERGE_ELSEWHERE);
}

static bool apply_once(Merge *merge, const LoraModule *module, KeyKind kind, const Target *target,
                       GError **error)
{
    const char *key = module->keys[kind]->name;
    bool tied = is_tied(merge, target->tensor);
    /* Tied layers are saved twice. Their products add up, unless they were trained as one. */
    bool repeats =
        tied && (is_saved(kind) || lora_config_flag(merge->merger.config, "ensure_weight_tying"));
    g_autofree char *claim =
        g_strdup_printf("%d %d %" PRIu64 " %s", kind, tied && !repeats && module->embedding,
                        target->span.first, target->tensor->name);
    const char *earlier = g_hash_table_lookup(merge->claims, claim);
    if (earlier)
        return repeats ||
               status_fail(error, "%s: %s and %s both match %s; remove one of them",
                           merge->merger.adapter->path, earlier, key, target->tensor->name);
    g_hash_table_insert(merge->claims, g_steal_pointer(&claim), (char *)key);
    merge->changed_tied |= tied && !repeats;
    return merger_apply(&merge->merger, module, kind, target, error);
}

static bool take_step(Merge *merge, const LoraModule *module, KeyKind kind, Parameter parameter,
                      GError **error)
{
    Target target;
    if (!find_target(merge, module->name, parameter, &target, error))
        return false;
    if (target.tensor) {
        merge->matched_keys += is_saved(kind) ? 0 : keys_in_step(module, kind);
        return apply_once(merge, module, kind, &target, error);
    }
    if (merge->unmatched_keys == 0) {
        merge->example_key = module->keys[kind]->name;
        merge->example_module = module->name;
    }
    merge->unmatched_keys += keys_in_step(module, kind);
    return check_unmatched(merge, module, kind, error);
}

static bool report(const Merge *merge, GError **error)
{
    const Model *model = merge->merger.model;
    const char *path = merge->merger.adapter->path;
    size_t count = merge->unmatched_keys;
    const char *nearest = count > 0 ? targets_nearest(merge->targets, merge->example_module) : NULL;
    if (merge->matched_keys == 0)
        return status_fail(
            error, "%s: matches no layer of %s: it has %s, and the nearest name is %s; %s", path,
            model->path, merge->example_key, nearest,
            model->metadata ? "merge it into the safetensors of the model that it was trained on"
                            : "use the model that the LoRA was trained on");
    if (count > 0)
        warnings_add(model->warnings,
                     "%s: %zu of %u keys match%s no layer and %s left out, such as %s; the nearest "
                     "name is %s",
                     path, count, merge->merger.adapter->header->tensors->len,
                     count == 1 ? "es" : "", count == 1 ? "is" : "are", merge->example_key,
                     nearest);
    if (merge->merger.assumed_alpha)
        warnings_add(model->warnings,
                     "%s: no adapter_config.json beside it gives lora_alpha, so that is assumed to "
                     "equal the rank; put the file there, or give alpha / rank as the strength",
                     path);
    if (merge->changed_tied)
        warnings_add(model->warnings,
                     "%s: changes %s, which is both the embedding and the output layer; as after "
                     "PEFT's merge_and_unload, both change",
                     path, merge->tied.embedding->name);
    return true;
}

bool lora_merge(Model *model, const char *path, double strength, GError **error)
{
    g_autoptr(Adapter) adapter = adapter_open(model, path, error);
    g_autoptr(LoraConfig) config = adapter ? lora_config_read(model, adapter, error) : NULL;
    if (!config || !adapter_sort_keys(adapter, error))
        return false;

    g_auto(Merge) merge = {.merger = merger_start(model, adapter, config, strength),
                           .targets = targets_new(model, adapter),
                           .claims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    if (!settle_tie(&merge, error))
        return false;
    merge.other_encoders = find_other_encoders(&merge);
    for (size_t step = 0; step < G_N_ELEMENTS(steps); step++)
        for (guint i = 0; i < adapter->modules->len; i++) {
            const LoraModule *module = adapter->modules->pdata[i];
            if (module->keys[steps[step].kind] &&
                !take_step(&merge, module, steps[step].kind, steps[step].parameter, error))
                return false;
        }
    return report(&merge, error);
}
