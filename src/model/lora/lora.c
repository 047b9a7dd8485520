#include "model/lora/lora.h"

#include "model/lora/changes.h"
#include "model/lora/heads.h"
#include "model/lora/target_parameters.h"
#include "model/lora/tokenizer_files.h"

#include <inttypes.h>
#include <string.h>

/* The order in which the kinds of key are applied. Saved tensors go first, since B A was trained on
 * top of them. */
static const struct {
    LoraKeyKind kind;
    ParameterKind parameter;
} steps[] = {{KEY_SAVED, PARAMETER_ANY},           {KEY_SAVED_BIAS, PARAMETER_BIAS},
             {KEY_TOKENS, PARAMETER_WEIGHT},       {KEY_DOWN, PARAMETER_WEIGHT},
             {KEY_UP_BIAS, PARAMETER_BIAS},        {KEY_DIFFERENCE, PARAMETER_ANY},
             {KEY_BIAS_DIFFERENCE, PARAMETER_BIAS}};

typedef struct {
    size_t count;
    const char *key, *module; /* the first */
} KeyTally;

/* The keys that match no layer. They fail the merge, unless they are for a network that the source
 * does not hold at all, and that is kept in a file of its own: a text encoder beside a denoiser, or
 * a vision tower beside a GGUF file. */
typedef struct {
    bool has_match[NETWORK_COUNT];
    bool has_change; /* some key matched that is more than a saved tensor */
    KeyTally certain;
    KeyTally doubtful[NETWORK_COUNT]; /* of networks that the model may not hold */
} UnmatchedKeys;

typedef struct {
    LoraMerger merger;
    TargetIndex *targets;
    TiedOutput tied;
    unsigned other_encoders; /* a bit for each text encoder that this model is not */
    GHashTable *claims;      /* from a target and a kind of key to the key applied */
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

/* Whether the adapter ends the tie between the embedding and the output layer. Unless it is told to
 * keep the tie, PEFT adapts each of the two by itself, and trains a copy of each of
 * modules_to_save. Saved copies that differ end a tie too. */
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

/* For when the model's table of tensors has changed. */
static void rebuild_index(LoraMerge *merge)
{
    targets_free(merge->targets);
    merge->targets = targets_new(merge->merger.model, merge->merger.adapter);
}

static bool untie_if_needed(LoraMerge *merge, GError **error)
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
    rebuild_index(merge);
    return true;
}

/* SDXL's two text encoders name their layers alike, so only the shapes tell which of them a file
 * holds. Returns a bit for each encoder whose keys do not fit, if another's do. */
static unsigned find_other_encoders(const LoraMerge *merge)
{
    unsigned fitting = 0, not_fitting = 0;
    const GPtrArray *modules = merge->merger.adapter->modules;
    for (guint i = 0; i < modules->len; i++) {
        const LoraModule *module = modules->pdata[i];
        LoraTarget target;
        if (!module->keys[KEY_DOWN] ||
            !find_target(merge, module->name, PARAMETER_WEIGHT, &target, NULL) || !target.tensor ||
            target.presumed_encoder == 0)
            continue;
        if (merger_pair_fits(&merge->merger, module, &target))
            fitting |= 1U << target.presumed_encoder;
        else
            not_fitting |= 1U << target.presumed_encoder;
    }
    return fitting & ~not_fitting ? not_fitting : 0;
}

/* An unmatched key of a layer that exists may change that layer in some unknown way, so it is
 * refused. */
static bool refuse_unknown_change(const LoraMerge *merge, const LoraModule *module,
                                  LoraKeyKind kind, GError **error)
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

/* Applies a key to a target, and refuses a second key of the same kind for the same rows. */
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

static void tally_add(KeyTally *tally, KeyTally more)
{
    if (tally->count == 0)
        *tally = more;
    else
        tally->count += more.count;
}

static void count_unmatched(UnmatchedKeys *unmatched, const TargetIndex *targets,
                            const LoraModule *module, LoraKeyKind kind)
{
    KeyTally keys = {1, module->keys[kind]->name, module->name};
    if (kind == KEY_DOWN)
        keys.count = 2U + !!module->keys[KEY_ALPHA] + !!module->keys[KEY_MAGNITUDE];
    bool may_be_absent;
    unsigned network = targets_network(targets, module->name, &may_be_absent);
    tally_add(may_be_absent ? &unmatched->doubtful[network] : &unmatched->certain, keys);
}

/* Applies one of a module's keys to its tensor, or to each expert of a stack. */
static bool merge_key(LoraMerge *merge, const LoraModule *module, LoraKeyKind kind,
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
        count_unmatched(&merge->unmatched, merge->targets, module, kind);
        return refuse_unknown_change(merge, module, kind, error);
    }

    /* While the tie holds, both of the source's stored copies get the change. */
    const TiedOutput *tied = &merge->tied;
    if (tied->copy && is_tied(merge, target.tensor) && kind != KEY_DOWN) {
        target.tensor = target.tensor == tied->copy ? tied->embedding : tied->copy;
        g_array_append_val(found, target);
    }
    bool may_be_absent;
    merge->unmatched.has_match[targets_network(merge->targets, module->name, &may_be_absent)] =
        true;
    merge->unmatched.has_change |= !is_saved(kind);
    for (guint i = 0; i < found->len; i++)
        if (!apply_once(merge, module, kind, &g_array_index(found, LoraTarget, i), error))
            return false;
    return true;
}

/* Fails for unmatched keys, or warns of those that are for other files. */
static bool check_unmatched_keys(const UnmatchedKeys *unmatched, const TargetIndex *targets,
                                 const Model *model, const LoraAdapter *adapter, GError **error)
{
    KeyTally missed = unmatched->certain, elsewhere = {0};
    for (unsigned network = 0; network < NETWORK_COUNT; network++) {
        bool is_absent = unmatched->has_change && !unmatched->has_match[network];
        tally_add(is_absent ? &elsewhere : &missed, unmatched->doubtful[network]);
    }
    unsigned total = adapter->header->tensors->len;
    if (missed.count > 0) {
        const char *nearest = targets_nearest(targets, missed.module);
        const char *advice =
            model->metadata ? "merge it into the safetensors of the model that it was trained on"
                            : "use the model that the LoRA was trained on";
        if (!unmatched->has_change)
            return status_fail(error,
                               "%s: matches no layer of %s: it has %s, and the nearest name is %s; "
                               "%s",
                               adapter->path, model->path, missed.key, nearest, advice);
        return status_fail(error,
                           "%s: %zu of %u keys match%s no layer of %s, such as %s, for which the "
                           "nearest name is %s; %s",
                           adapter->path, missed.count, total, missed.count == 1 ? "es" : "",
                           model->path, missed.key, nearest, advice);
    }
    if (elsewhere.count > 0)
        warnings_add(model->warnings, "lora-keys-left-out",
                     "%s: %zu of %u keys match no layer and are left out, such as %s, since they "
                     "are for a network that %s does not hold; merge the LoRA into that network's "
                     "own file too",
                     adapter->path, elsewhere.count, total, elsewhere.key, model->path);
    return true;
}

/* Refuses a missing alpha, unless the user's strength can stand for alpha / rank, which it can if
 * it scales nothing but B A. */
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
        rebuild_index(merge);
    merge->tied = tied_output_find(merger->model, merge->targets, adapter);
    if (!vocabulary_resize(merger, merge->targets, &merge->tied, error) ||
        !untie_if_needed(merge, error) ||
        !parameters_name(adapter, merger->config, merge->targets, error))
        return false;
    merger->stacks_transposed =
        parameters_lie_transposed(merger->model, adapter, merger->config, merge->targets);
    merge->other_encoders = find_other_encoders(merge);
    return true;
}

/* Takes the tokenizer's files from a PEFT folder. Another trainer's file may lie among unrelated
 * files. */
static bool take_tokenizer(const LoraMerge *merge, const LoraRequest *request,
                           MergedAdapter *record, GError **error)
{
    Model *model = merge->merger.model;
    const LoraAdapter *adapter = merge->merger.adapter;
    if (request->strength == 0 || !(model->config || model->metadata))
        return true;
    const Tensor *embedding = tied_output_embedding(merge->targets, adapter);
    uint64_t rows = embedding ? embedding->view->rows : 0;
    g_autofree char *folder = g_path_get_dirname(adapter->path);
    bool is_peft_folder = lora_config_is_file(merge->merger.config) || adapter->has_peft_name;
    bool is_model_folder = g_strcmp0(request->path, model->folder) == 0;
    if (is_peft_folder && !is_model_folder && !tokenizer_files_take(model, folder, rows, error))
        return false;
    bool has_files = g_hash_table_size(model->adapter_files) > 0;
    if (merge->merger.added_rows > 0 && !has_files && !request->in_model_folder)
        warnings_add(model->warnings, "unnamed-tokens",
                     "%s: adds %" PRId64 " rows to the embedding, and has no tokenizer to name "
                     "them, so they are kept as padding; if they are tokens, put the tokenizer "
                     "that it was trained with beside it",
                     adapter->path, merge->merger.added_rows);
    record->changes_tokenizer = merge->merger.added_rows != 0 || has_files;
    record->n_vocab = rows;
    return true;
}

static bool merge_file(Model *model, const LoraRequest *request, MergedAdapter *record,
                       GError **error)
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
                !merge_key(&merge, module, steps[step].kind, steps[step].parameter, error))
                return false;
        }
    if (!check_unmatched_keys(&merge.unmatched, merge.targets, model, adapter, error) ||
        !check_scale_is_known(&merge, request, error))
        return false;
    if (merge.changed_tied)
        warnings_add(model->warnings, "tied-both-change",
                     "%s: changes %s, which is both the embedding and the output layer; as after "
                     "PEFT's merge_and_unload, both change",
                     adapter->path, merge.tied.embedding->name);
    return take_tokenizer(&merge, request, record, error);
}

bool lora_merge(Model *model, const LoraRequest *request, GError **error)
{
    /* A strength of 0 is how the folder's own adapter is left out, whatever its kind. */
    bool left_out = request->in_model_folder && request->strength == 0;
    MergedAdapter record = {.strength = request->strength,
                            .in_model_folder = request->in_model_folder};
    if (!left_out && !merge_file(model, request, &record, error))
        return false;
    record.name = g_strdup(request->name);
    g_array_append_val(model->adapters, record);
    return true;
}
