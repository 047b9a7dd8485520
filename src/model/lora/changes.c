#include "model/lora/changes.h"

#include "base/json.h"
#include "model/lora/lora.h"
#include "model/lora/target_parameters.h"
#include "model/views/transforms.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define CACHE_KEY "lora factors"
#define WRONG_MODEL "use the model that the LoRA was trained on"

/* Enough for the A matrices of a few of the widest layers at rank 128. */
enum { CACHE_BYTES = 64 << 20 };
/* The limit on the rank times the number of experts in a stack. */
enum { MAX_STACK_RANK = 1 << 18 };

/* Whether the model stores its layers as GPT-2's Conv1D does. The shape of the fused QKV matrix
 * tells that, where a square matrix cannot. */
static bool uses_conv1d(const Model *model, const LoraConfig *config)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (g_str_has_suffix(tensor->name, "attn.c_attn.weight"))
            return tensor->view->columns > tensor->view->rows;
    }
    return lora_config_flag(config, "fan_in_fan_out");
}

LoraMerger merger_start(Model *model, const LoraAdapter *adapter, const LoraConfig *config,
                        double strength)
{
    if (!g_datalist_get_data(&model->shared, CACHE_KEY))
        g_datalist_set_data_full(&model->shared, CACHE_KEY, factor_cache_new(CACHE_BYTES),
                                 (GDestroyNotify)factor_cache_free);
    return (LoraMerger){model,    adapter,
                        config,   g_datalist_get_data(&model->shared, CACHE_KEY),
                        strength, .conv1d = !model->metadata && uses_conv1d(model, config)};
}

/* Whether the target is stored [inputs, outputs]. As in PEFT, the kind of layer overrules
 * fan_in_fan_out, which counts only for a model of unknown architecture. */
static bool is_stored_transposed(const LoraMerger *merger, const LoraModule *module,
                                 const LoraTarget *target)
{
    if (module->embedding)
        return true;
    if (target->experts > 0)
        return merger->stacks_transposed;
    if (!merger->conv1d || target->tensor->view->shape.rank != 2)
        return false;
    if (list_has_pattern_for(json_object_get(merger->adapter->key_rules, "conv1d_layers"),
                             module->name))
        return true;
    return !merger->model->architecture && !g_str_has_suffix(module->name, "lm_head") &&
           lora_config_flag(merger->config, "fan_in_fan_out");
}

bool merger_pair_fits(const LoraMerger *merger, const LoraModule *module, const LoraTarget *target)
{
    if (target->experts > 0)
        return parameters_pair_fits(module, target, merger->stacks_transposed);
    const Shape *down = &module->keys[KEY_DOWN]->shape, *up = &module->keys[KEY_UP]->shape;
    Shape shape = target_shape(target);
    const Shape *layer = &shape;
    if (down->rank < 2 || up->rank < 2 || layer->rank < 2 || shape_elements(down) == 0 ||
        shape_elements(up) == 0 || merged_width(up) != down->dims[0] ||
        up->dims[1] != down->dims[0])
        return false;
    if (is_stored_transposed(merger, module, target))
        return merged_width(down) == target->span.count && up->dims[0] == merged_width(layer);
    return up->dims[0] == target->span.count && merged_width(down) == merged_width(layer) &&
           (down->rank == 2 || layer->rank == 2 || down->dims[1] == layer->dims[1]);
}

static bool refuse_shape(const LoraMerger *merger, const StoredTensor *key,
                         const StoredTensor *partner, const LoraTarget *target, GError **error)
{
    const Shape *whole = &target->tensor->view->shape;
    Shape shape = target_shape(target);
    ShortText of_partner = {""};
    if (partner)
        of_partner = shape_text(&partner->shape);
    const char *conjunction = partner ? " and its partner " : "";
    return status_fail(error, "%s: %s is %s%s%s, which does not fit %s%s (%s); " WRONG_MODEL,
                       merger->adapter->path, key->name, shape_text(&key->shape).text, conjunction,
                       of_partner.text, shape_equal(&shape, whole) ? "" : "its part of ",
                       target->tensor->name, shape_text(&shape).text);
}

static bool check_type(const LoraMerger *merger, const StoredTensor *key, GError **error)
{
    return type_can_decode(key->type) ||
           status_fail(error, "%s: %s is %s, not floats; use the LoRA in F32, F16 or BF16",
                       merger->adapter->path, key->name, key->type->name);
}

static void *keep(const LoraMerger *merger, void *allocation)
{
    g_ptr_array_add(merger->model->owned, allocation);
    return allocation;
}

/* A key's values, in another shape with as many elements. */
static LoraTensor view_of_key(const LoraMerger *merger, const StoredTensor *key, const Shape *shape)
{
    const Input *input = merger->adapter->header->input;
    StoredTensor stored = {key->name, key->type, *shape, key->offset};
    return (LoraTensor){keep(merger, view_new_stored(input, &stored)), input,
                        keep(merger, g_strdup(key->name))};
}

/* B [outputs, rank] if `is_up`, and otherwise A [rank, inputs]. */
static LoraFactor factor_of(const LoraMerger *merger, const StoredTensor *key, bool is_up)
{
    uint64_t rows = key->shape.dims[0], columns = merged_width(&key->shape);
    LoraFactor factor = {.cache = merger->cache,
                         .name = keep(merger, g_strdup(key->name)),
                         .input = merger->adapter->header->input,
                         .offset = key->offset,
                         .type = key->type,
                         .lines_are_rows = is_up};
    factor.rank = is_up ? columns : rows;
    factor.lines = is_up ? rows : columns;
    return factor;
}

/* Narrows a stack's factors to one expert's. With E experts of rank r, expert e has the rows e r to
 * e r + r - 1 of A, and the columns e, e + E, e + 2 E, ... of B. */
static void take_expert(LoraMerger *merger, const LoraModule *module, const LoraTarget *target,
                        LoraFactor *down, LoraFactor *up)
{
    if (merger->stack_key != module->keys[KEY_UP]) {
        merger->stack_key = module->keys[KEY_UP];
        merger->stack_factor = keep(merger, g_memdup2(up, sizeof *up));
    }
    up->rank = down->rank /= target->experts;
    up->stack = merger->stack_factor;
    up->expert = target->expert;
    down->offset += type_bytes(down->type, target->expert * down->rank * down->lines);
}

static bool find_scale(LoraMerger *merger, const LoraModule *module, const LoraTarget *target,
                       double *scale, GError **error)
{
    uint64_t rank = module->keys[KEY_DOWN]->shape.dims[0] / MAX(target->experts, 1);
    bool assumed;
    if (!lora_config_scale(merger->config, module, rank, scale, &assumed, error))
        return false;
    /* PEFT keeps alpha in adapter_config.json, so a missing one is an error. For a diffusion
     * model's LoRA in a loose file, diffusers and ComfyUI take it to be the rank instead. */
    const Model *model = merger->model;
    if (assumed && module->peft && !merger->assumed_alpha)
        merger->assumed_alpha = merger->adapter->has_peft_name ||
                                (model->architecture && target->presumed_encoder == 0 &&
                                 !model_is_diffusion_checkpoint(model));
    return true;
}

static bool describe_pair(LoraMerger *merger, const LoraModule *module, const LoraTarget *target,
                          LoraChange *change, GError **error)
{
    const StoredTensor *down = module->keys[KEY_DOWN], *up = module->keys[KEY_UP];
    if (!merger_pair_fits(merger, module, target))
        return refuse_shape(merger, down, up, target, error);
    uint64_t max_rank = target->experts > 0 ? MAX_STACK_RANK : FACTOR_MAX_RANK;
    if (!check_type(merger, down, error) || !check_type(merger, up, error) ||
        !header_check_limit(merger->adapter->header->input, "ranks in a layer", down->shape.dims[0],
                            max_rank, error) ||
        !find_scale(merger, module, target, &change->scale, error))
        return false;
    bool transposed = is_stored_transposed(merger, module, target);
    change->kind = CHANGE_PRODUCT;
    LoraFactor a = factor_of(merger, down, false), b = factor_of(merger, up, true);
    if (target->experts > 0)
        take_expert(merger, module, target, &a, &b);
    change->left = transposed ? a : b;
    change->right = transposed ? b : a;

    const StoredTensor *magnitudes = module->keys[KEY_MAGNITUDE];
    if (!magnitudes)
        return true;
    if (shape_elements(&magnitudes->shape) != up->shape.dims[0] || target->experts > 0)
        return refuse_shape(merger, magnitudes, NULL, target, error);
    change->dense = view_of_key(merger, magnitudes, &(Shape){1, {up->shape.dims[0]}});
    change->magnitudes_by_column = transposed;
    return check_type(merger, magnitudes, error);
}

static bool describe_dense(LoraMerger *merger, const LoraModule *module, LoraKeyKind kind,
                           const LoraTarget *target, LoraChange *change, GError **error)
{
    const StoredTensor *key = module->keys[kind];
    Shape shape = target_shape(target);
    bool transposed = target->transposed && shape.rank == 2;
    if (transposed)
        shape = (Shape){2, {shape.dims[1], shape.dims[0]}};
    if (target->experts > 0) {
        shape = (Shape){3, {target->experts, target->stack_rows, shape.dims[1]}};
        change->span.first_in_lora += target->expert * target->stack_rows;
    }
    /* A 1x1 convolution may stand for a linear layer, and the reverse. */
    if (shape_elements(&key->shape) != shape_elements(&shape) ||
        merged_width(&key->shape) != merged_width(&shape))
        return refuse_shape(merger, key, NULL, target, error);
    if (!check_type(merger, key, error))
        return false;
    bool saved = kind == KEY_SAVED || kind == KEY_SAVED_BIAS;
    change->kind = saved ? CHANGE_REPLACEMENT : CHANGE_DIFFERENCE;
    change->dense = view_of_key(merger, key, &shape);
    if (transposed)
        change->dense.view = keep(merger, view_new_transposed(change->dense.view));
    if (saved && target->plus_one)
        change->dense.view = keep(merger, view_new_shifted(change->dense.view, 1));
    return kind != KEY_UP_BIAS || find_scale(merger, module, target, &change->scale, error);
}

static bool describe_tokens(const LoraMerger *merger, const LoraModule *module,
                            const LoraTarget *target, LoraChange *change, GError **error)
{
    const StoredTensor *key = module->keys[KEY_TOKENS];
    const json_t *indices = lora_config_token_indices(merger->config, module);
    const Shape *table = &target->tensor->view->shape;
    if (key->shape.rank != 2 || table->rank != 2 || key->shape.dims[1] != table->dims[1])
        return refuse_shape(merger, key, NULL, target, error);
    size_t count = json_array_size(indices);
    if (count != key->shape.dims[0])
        return status_fail(error,
                           "%s: %s has %" PRIu64 " rows, but trainable_token_indices names %zu "
                           "tokens; put the adapter's own " LORA_CONFIG_FILE " beside it",
                           merger->adapter->path, key->name, key->shape.dims[0], count);
    uint64_t *tokens = keep(merger, g_new(uint64_t, count));
    for (size_t i = 0; i < count; i++) {
        const json_t *index = json_array_get(indices, i);
        tokens[i] = (uint64_t)json_integer_value(index);
        if (!json_is_integer(index) || tokens[i] >= table->dims[0])
            return status_fail(error,
                               "%s: trainable_token_indices names a token that is not among the "
                               "%" PRIu64 " rows of %s; save the adapter again with "
                               "save_embedding_layers=True",
                               merger->adapter->path, table->dims[0], target->tensor->name);
    }
    change->kind = CHANGE_TOKENS;
    change->tokens = tokens;
    change->dense = view_of_key(merger, key, &key->shape);
    return check_type(merger, key, error);
}

static bool check_target(const LoraMerger *merger, const LoraTarget *target, GError **error)
{
    const Tensor *tensor = target->tensor;
    const View *view = tensor->view;
    uint64_t width = target->span.in_stack ? view->columns : merged_width(&view->shape);
    const char *problem = NULL;
    if (!type_can_decode(view->type))
        problem = "its type cannot be decoded";
    else if (view->rows == 0)
        problem = "it is empty";
    else if (width > VIEW_MAX_COLUMNS)
        problem = "its rows are too long";
    else if (width % view->columns != 0)
        problem = "it is a quantized vector";
    return !problem ||
           status_fail(error, "%s: cannot be merged into %s (%s in %s), since %s; " WRONG_MODEL,
                       merger->adapter->path, tensor->name, shape_text(&view->shape).text,
                       view->type->name, problem);
}

bool merger_apply(LoraMerger *merger, const LoraModule *module, LoraKeyKind kind,
                  const LoraTarget *target, GError **error)
{
    Tensor *tensor = target->tensor;
    LoraChange change = {.span = target->span, .strength = merger->strength, .scale = 1};
    if (!check_target(merger, target, error))
        return false;
    bool described;
    if (kind == KEY_DOWN)
        described = describe_pair(merger, module, target, &change, error);
    else if (kind == KEY_TOKENS)
        described = describe_tokens(merger, module, target, &change, error);
    else
        described = describe_dense(merger, module, kind, target, &change, error);
    if (!described)
        return false;
    if (!(fabs(change.strength * change.scale) <= FLT_MAX))
        return status_fail(error, "%s: a strength of %g and a scale of %g overflow; lower them",
                           merger->adapter->path, change.strength, change.scale);
    const double factors[] = {change.strength, change.scale};
    g_array_append_vals(merger->model->merged_factors, factors, G_N_ELEMENTS(factors));
    if (change.strength == 0)
        return true;

    /* Heads that GGUF has tiled go back to transformers' order for the change, and are tiled
     * again. */
    const HeadTiling *tiling = &target->tiling;
    const View *source = tensor->view;
    if (tiling->heads > 0) {
        HeadTiling inverse = *tiling;
        inverse.key_heads = tiling->heads / tiling->key_heads;
        source = keep(merger, view_new_tiled(source, inverse));
    }
    View *merged = view_new_merged(source, &change, error);
    if (!merged)
        return false;
    if (tiling->heads > 0)
        merged = view_new_tiled(keep(merger, merged), *tiling);
    model_replace_view(merger->model, tensor, merged);
    return true;
}
