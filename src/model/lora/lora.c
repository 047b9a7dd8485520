#include "model/lora/lora.h"

#include "export/gguf/tokenizer/after_lora.h"
#include "model/lora/changes.h"
#include "model/lora/classifier_head.h"
#include "model/lora/heads.h"
#include "model/lora/leftovers.h"
#include "model/lora/target_parameters.h"
#include "model/lora/tied_output.h"
#include "model/lora/tokenizer_files.h"

#include <inttypes.h>
#include <string.h>

/* What a module's keys do, in order: a saved layer is what the product was trained on. */
static const struct {
    LoraKeyKind kind;
    ParameterKind parameter;
} steps[] = {{KEY_SAVED, PARAMETER_ANY},           {KEY_SAVED_BIAS, PARAMETER_BIAS},
             {KEY_TOKENS, PARAMETER_WEIGHT},       {KEY_DOWN, PARAMETER_WEIGHT},
             {KEY_UP_BIAS, PARAMETER_BIAS},        {KEY_DIFFERENCE, PARAMETER_ANY},
             {KEY_BIAS_DIFFERENCE, PARAMETER_BIAS}};

typedef struct {
    LoraMerger merger;
    TargetIndex *targets;
    TiedOutput tied;
    unsigned other_encoders; /* a bit for each text encoder that the model is not */
    GHashTable *claims;      /* from some rows and a kind of key, to the key that changed them */
    bool changed_tied;
    UnmatchedKeys unmatched;
} LoraMerge;

static void merge_clear(LoraMerge *merge)
{
    targets_free(merge->targets);
    g_hash_table_unref(merge->claims);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LoraMerge, merge_clear)

static bool is_saved(LoraKeyKind kind)
{
    return kind == KEY_SAVED || kind == KEY_SAVED_BIAS;
}

static bool is_tied(const LoraMerge *merge, const Tensor *tensor)
{
    return tensor && (tensor == merge->tied.embedding || tensor == merge->tied.copy);
}

static bool find_target(const LoraMerge *merge, const char *module, ParameterKind parameter,
                        LoraTarget *target, GError **error)
{
    if (!targets_find(merge->targets, module, parameter, target, error))
        return false;
    Tensor *embedding = merge->tied.embedding;
    if (merge->other_encoders >> target->presumed_encoder & 1)
        target->tensor = NULL;
    else if (!target->tensor && embedding && parameter != PARAMETER_BIAS &&
             tied_output_is_named(module))
        *target = (LoraTarget){embedding, .span.count = embedding->view->rows};
    return true;
}

/* Unless it is told to keep the tie, PEFT adapts each of the two layers by itself, and trains a
 * copy of each of modules_to_save. Saved copies that differ end a tie too. */
static bool must_untie(const LoraMerge *merge)
{
    const LoraMerger *merger = &merge->merger;
    bool kept = lora_config_flag(merger->config, "ensure_weight_tying");
    bool can_differ = merge->tied.copy || (!kept && tied_output_is_separable(merger->model));
    const StoredTensor *first_saved = NULL;
    for (guint i = 0; merge->tied.embedding && i < merger->adapter->modules->len; i++) {
        const LoraModule *module = merger->adapter->modules->pdata[i];
        LoraTarget target;
        if (!find_target(merge, module->name, PARAMETER_WEIGHT, &target, NULL) ||
            !is_tied(merge, target.tensor))
            continue;
        bool changes_one = module->keys[KEY_DOWN] || module->keys[KEY_DIFFERENCE];
        if ((can_differ && changes_one) ||
            (!kept && lora_config_trains_whole(merger->config, module)))
            return true;
        const StoredTensor *saved = module->keys[KEY_SAVED];
        if (saved && first_saved && !adapter_same_keys(merger->adapter, saved, first_saved))
            return true;
        first_saved = first_saved ? first_saved : saved;
    }
    return false;
}

/* After the model's table of tensors has changed. */
static void index_again(LoraMerge *merge)
{
    targets_free(merge->targets);
    merge->targets = targets_new(merge->merger.model, merge->merger.adapter);
}

static bool settle_tie(LoraMerge *merge, GError **error)
{
    Model *model = merge->merger.model;
    const LoraAdapter *adapter = merge->merger.adapter;
    if (merge->merger.strength == 0 || !must_untie(merge))
        return true;
    if (!tied_output_untie(model, &merge->tied, error))
        return false;
    warnings_add(model->warnings, "untied",
                 "%s: changes the embedding and the output layer apart, so they are no longer tied",
                 adapter->path);
    merge->tied = (TiedOutput){0};
    index_again(merge);
    return true;
}

/* SDXL's two text encoders name their layers alike, so only the shapes tell which one is in a file
 * of its own. */
static unsigned find_other_encoders(const LoraMerge *merge)
{
    unsigned fitting = 0, misfitting = 0;
    const GPtrArray *modules = merge->merger.adapter->modules;
    for (guint i = 0; i < modules->len; i++) {
        const LoraModule *module = modules->pdata[i];
        LoraTarget target;
        if (module->keys[KEY_DOWN] &&
            find_target(merge, module->name, PARAMETER_WEIGHT, &target, NULL) && target.tensor &&
            target.presumed_encoder > 0)
            *(merger_pair_fits(&merge->merger, module, &target) ? &fitting : &misfitting) |=
                1U << target.presumed_encoder;
    }
    return fitting & ~misfitting ? misfitting : 0;
}

/* A key of an unknown kind on a layer that exists may change it in some other way. */
static bool check_unmatched(const LoraMerge *merge, const LoraModule *module, LoraKeyKind kind,
                            GError **error)
{
    const char *dot = strrchr(module->name, '.');
    if (kind != KEY_UP_BIAS && !(is_saved(kind) && dot))
        return true;
    g_autofree char *layer = kind == KEY_UP_BIAS
                                 ? g_strdup(module->name)
                                 : g_strndup(module->name, (size_t)(dot - module->name));
    LoraTarget target;
    if (!find_target(merge, layer, PARAMETER_WEIGHT, &target, error))
        return false;
    return !target.tensor || status_fail(error, "%s: %s %s %s; %s", merge->merger.adapter->path,
                                         module->keys[kind]->name,
                                         kind == KEY_UP_BIAS ? "needs a bias beside"
                                                             : "is an unknown kind of change to",
                                         target.tensor->name, LORA_MERGE_ELSEWHERE);
}

static bool apply_once(LoraMerge *merge, const LoraModule *module, LoraKeyKind kind,
                       const LoraTarget *target, GError **error)
{
    const char *key = module->keys[kind]->name;
    bool tied = is_tied(merge, target->tensor);
    /* Tied layers are saved twice. Their products add up, unless they were trained as one. */
    bool repeats = tied && (is_saved(kind) || kind == KEY_TOKENS ||
                            lora_config_flag(merge->merger.config, "ensure_weight_tying"));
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

static bool take_step(LoraMerge *merge, const LoraModule *module, LoraKeyKind kind,
                      ParameterKind parameter, GError **error)
{
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(LoraTarget));
    LoraTarget target;
    if (!find_target(merge, module->name, module->is_parameter ? PARAMETER_ANY : parameter, &target,
                     error))
        return false;
    bool may_be_stack = module->is_parameter || (kind == KEY_SAVED && !target.tensor &&
                                                 module->keys[kind]->shape.rank == 3);
    if (may_be_stack && !parameters_find_experts(merge->targets, module->name, found, error))
        return false;
    if (found->len == 0 && target.tensor)
        g_array_append_val(found, target);
    if (found->len == 0) {
        unmatched_note_miss(&merge->unmatched, merge->targets, module, kind);
        return check_unmatched(merge, module, kind, error);
    }

    /* A tie that lasts is kept in both of a source's copies. */
    const TiedOutput *tied = &merge->tied;
    if (tied->copy && is_tied(merge, target.tensor) && kind != KEY_DOWN) {
        target.tensor = target.tensor == tied->copy ? tied->embedding : tied->copy;
        g_array_append_val(found, target);
    }
    unmatched_note_match(&merge->unmatched, merge->targets, module, kind);
    for (guint i = 0; i < found->len; i++)
        if (!apply_once(merge, module, kind, &g_array_index(found, LoraTarget, i), error))
            return false;
    return true;
}

/* A strength can stand for a missing alpha / rank only if it scales nothing but the products. */
static bool check_scale_is_known(const LoraMerge *merge, const LoraRequest *request, GError **error)
{
    const LoraAdapter *adapter = merge->merger.adapter;
    if (!merge->merger.assumed_alpha || request->strength == 0)
        return true;
    bool only_products = true;
    for (guint i = 0; i < adapter->modules->len; i++) {
        const StoredTensor *const *keys = ((const LoraModule *)adapter->modules->pdata[i])->keys;
        only_products &= !keys[KEY_MAGNITUDE] && !keys[KEY_SAVED] && !keys[KEY_SAVED_BIAS];
    }
    if (only_products && request->strength_stated)
        return true;
    g_autofree char *word = text_shell_word(request->name);
    g_autofree char *other_way =
        g_strdup_printf(", or give lora_alpha / r as the strength, as in --lora %s:2", word);
    return status_fail(error,
                       "%s: no " LORA_CONFIG_FILE " beside it gives lora_alpha, so its scale is "
                       "unknown; put the adapter's own there%s",
                       adapter->path, only_products ? other_way : "");
}

/* Gives the model the tensors and the shapes that the adapter was trained on. */
static bool prepare_model(LoraMerge *merge, LoraAdapter *adapter, GError **error)
{
    LoraMerger *merger = &merge->merger;
    bool has_new_head;
    if (!classifier_head_take(merger, merge->targets, &has_new_head, error))
        return false;
    if (has_new_head)
        index_again(merge);
    merge->tied = tied_output_find(merger->model, merge->targets, adapter);
    if (!vocabulary_resize(merger, merge->targets, &merge->tied, error) ||
        !settle_tie(merge, error) ||
        !parameters_name(adapter, merger->config, merge->targets, error))
        return false;
    merger->stacks_transposed =
        parameters_lie_transposed(merger->model, adapter, merger->config, merge->targets);
    merge->other_encoders = find_other_encoders(merge);
    return true;
}

/* Only PEFT's folder is the adapter's own. Another trainer's file may lie among any others. */
static bool take_tokenizer(const LoraMerge *merge, const LoraRequest *request, GError **error)
{
    Model *model = merge->merger.model;
    const LoraAdapter *adapter = merge->merger.adapter;
    if (request->strength == 0 || !(model->config || model->metadata))
        return true;
    const Tensor *embedding = tied_output_embedding(merge->targets, adapter);
    uint64_t rows = embedding ? embedding->view->rows : 0;
    g_autofree char *folder = g_path_get_dirname(adapter->path);
    bool is_pefts = lora_config_is_file(merge->merger.config) || adapter->has_peft_name;
    bool is_the_models = g_strcmp0(request->path, model->folder) == 0;
    if (is_pefts && !is_the_models && !tokenizer_files_take(model, folder, rows, error))
        return false;
    bool has_files = g_hash_table_size(model->adapter_files) > 0;
    if (merge->merger.added_rows > 0 && !has_files && !request->in_model_folder)
        warnings_add(model->warnings, "unnamed-tokens",
                     "%s: adds %" PRId64 " rows to the embedding, and has no tokenizer to name "
                     "them, so they are kept as padding; if they are tokens, put the tokenizer "
                     "that it was trained with beside it",
                     adapter->path, merge->merger.added_rows);
    bool may_change_keys = merge->merger.added_rows != 0 || has_files;
    return !model->metadata || !may_change_keys || gguf_tokenizer_update(model, rows, error);
}

static bool merge_file(Model *model, const LoraRequest *request, GError **error)
{
    g_autoptr(LoraAdapter) adapter = adapter_open(model, request->path, error);
    g_autoptr(LoraConfig) config = adapter ? lora_config_read(model, adapter, error) : NULL;
    if (!config || !adapter_sort_keys(adapter, error))
        return false;

    g_auto(LoraMerge) merge = {.merger = merger_start(model, adapter, config, request->strength),
                               .targets = targets_new(model, adapter),
                               .claims =
                                   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    if (!prepare_model(&merge, adapter, error))
        return false;
    for (size_t step = 0; step < G_N_ELEMENTS(steps); step++)
        for (guint i = 0; i < adapter->modules->len; i++) {
            const LoraModule *module = adapter->modules->pdata[i];
            if (module->keys[steps[step].kind] &&
                !take_step(&merge, module, steps[step].kind, steps[step].parameter, error))
                return false;
        }
    if (!unmatched_judge(&merge.unmatched, merge.targets, model, adapter, error) ||
        !check_scale_is_known(&merge, request, error))
        return false;
    if (merge.changed_tied)
        warnings_add(model->warnings, "tied-both-change",
                     "%s: changes %s, which is both the embedding and the output layer; as after "
                     "PEFT's merge_and_unload, both change",
                     adapter->path, merge.tied.embedding->name);
    return take_tokenizer(&merge, request, error);
}

bool lora_merge(Model *model, const LoraRequest *request, GError **error)
{
    /* A strength of 0 is how the folder's own adapter is left out, whatever its kind. */
    bool left_out = request->in_model_folder && request->strength == 0;
    if (!left_out && !merge_file(model, request, error))
        return false;
    MergedAdapter merged = {g_strdup(request->name), request->strength, request->in_model_folder};
    g_array_append_val(model->adapters, merged);
    return true;
}
