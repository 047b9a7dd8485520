#include "model/lora/changes.h"

#include "format/json_members.h"
#include "model/transforms.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define CACHE_KEY "lora factors"
#define WRONG_MODEL "use the model that the LoRA was trained on"

/* Holds the A of a few of the widest layers at rank 128. */
enum { CACHE_BYTES = 64 << 20 };

static void free_cache(void *cache)
{
    factor_cache_free(cache);
}

/* The fused query, key and value shows which way such a model's square layers lie too. */
static bool uses_conv1d(const Model *model, const LoraConfig *config)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (g_str_has_suffix(tensor->name, "attn.c_attn.weight"))
            return tensor->view->columns > tensor->view->rows;
    }
    return lora_config_flag(config, "fan_in_fan_out");
}

Merger merger_start(Model *model, const Adapter *adapter, const LoraConfig *config, double strength)
{
    if (!g_datalist_get_data(&model->shared, CACHE_KEY))
        g_datalist_set_data_full(&model->shared, CACHE_KEY, factor_cache_new(CACHE_BYTES),
                                 free_cache);
    return (Merger){model,    adapter,
                    config,   g_datalist_get_data(&model->shared, CACHE_KEY),
                    strength, .conv1d = !model->metadata && uses_conv1d(model, config)};
}

/* Whether the tensor has a row for each of the module's inputs. As in PEFT, the kind of layer
 * overrules fan_in_fan_out, which therefore counts only where the model's kind is not known. */
static bool lies_transposed(const Merger *merger, const LoraModule *module, const Target *target)
{
    if (module->embedding)
        return true;
    if (!merger->conv1d || target->tensor->view->shape.rank != 2)
        return false;
    if (list_has_pattern_for(json_object_get(merger->adapter->spellings, "conv1d_layers"),
                             module->name))
        return true;
    return !merger->model->architecture && !g_str_has_suffix(module->name, "lm_head") &&
           lora_config_flag(merger->config, "fan_in_fan_out");
}

bool merger_pair_fits(const Merger *merger, const LoraModule *module, const Target *target)
{
    const Shape *down = &module->keys[KEY_DOWN]->shape, *up = &module->keys[KEY_UP]->shape;
    const Shape *layer = &target->tensor->view->shape;
    if (down->rank < 2 || up->rank < 2 || layer->rank < 2 || shape_elements(down) == 0 ||
        shape_elements(up) == 0 || merged_width(up) != down->dims[0] ||
        up->dims[1] != down->dims[0])
        return false;
    if (lies_transposed(merger, module, target))
        return merged_width(down) == target->span.count && up->dims[0] == merged_width(layer);
    return up->dims[0] == target->span.count && merged_width(down) == merged_width(layer) &&
           (down->rank == 2 || layer->rank == 2 || down->dims[1] == layer->dims[1]);
}

/* The shape of the rows that the module stands for. */
static Shape target_shape(const Target *target)
{
    Shape shape = target->tensor->view->shape;
    shape.dims[0] = target->span.count;
    return shape;
}

static bool refuse_shape(const Merger *merger, const StoredTensor *key, const StoredTensor *partner,
                         const Target *target, GError **error)
{
    const Shape *whole = &target->tensor->view->shape;
    Shape shape = target_shape(target);
    return status_fail(error, "%s: %s is %s%s%s, which does not fit %s%s (%s); " WRONG_MODEL,
                       merger->adapter->path, key->name, shape_text(&key->shape).text,
                       partner ? " and its partner " : "",
                       partner ? shape_text(&partner->shape).text : "",
                       shape_equal(&shape, whole) ? "" : "its part of ", target->tensor->name,
                       shape_text(&shape).text);
}

static bool check_type(const Merger *merger, const StoredTensor *key, GError **error)
{
    return type_can_decode(key->type) ||
           status_fail(error, "%s: %s is %s, not floats; use the LoRA in F32, F16 or BF16",
                       merger->adapter->path, key->name, key->type->name);
}

static void *keep(const Merger *merger, void *allocation)
{
    g_ptr_array_add(merger->model->owned, allocation);
    return allocation;
}

/* A key's values, seen with another shape of as many. */
static Dense dense_of(const Merger *merger, const StoredTensor *key, const Shape *shape)
{
    const Input *input = merger->adapter->header->input;
    StoredTensor stored = {key->name, key->type, *shape, key->offset};
    return (Dense){keep(merger, view_new_stored(input, &stored)), input,
                   keep(merger, g_strdup(key->name))};
}

static Factor factor_of(const Merger *merger, const StoredTensor *key, bool is_up)
{
    uint64_t rows = key->shape.dims[0], columns = merged_width(&key->shape);
    return (Factor){.cache = merger->cache,
                    .name = keep(merger, g_strdup(key->name)),
                    .input = merger->adapter->header->input,
                    .offset = key->offset,
                    .type = key->type,
                    .rank = is_up ? columns : rows,
                    .lines = is_up ? rows : columns,
                    .lines_are_rows = is_up};
}

static bool find_scale(Merger *merger, const LoraModule *module, double *scale, GError **error)
{
    const StoredTensor *down = module->keys[KEY_DOWN];
    bool assumed;
    if (!lora_config_scale(merger->config, module, down->shape.dims[0], scale, &assumed, error))
        return false;
    /* Diffusers and ComfyUI define a missing alpha as the rank. PEFT does not. */
    merger->assumed_alpha |=
        assumed && module->peft &&
        (g_str_has_prefix(down->name, "base_model.") || merger->model->architecture ||
         strstr(merger->adapter->path, "adapter_model"));
    return true;
}

static bool describe_pair(Merger *merger, const LoraModule *module, const Target *target,
                          Change *change, GError **error)
{
    const StoredTensor *down = module->keys[KEY_DOWN], *up = module->keys[KEY_UP];
    if (!merger_pair_fits(merger, module, target))
        return refuse_shape(merger, down, up, target, error);
    if (!check_type(merger, down, error) || !check_type(merger, up, error) ||
        !header_check_limit(merger->adapter->header->input, "ranks in a layer", down->shape.dims[0],
                            FACTOR_MAX_RANK, error) ||
        !find_scale(merger, module, &change->scale, error))
        return false;
    bool transposed = lies_transposed(merger, module, target);
    change->kind = CHANGE_PRODUCT;
    *(transposed ? &change->right : &change->left) = factor_of(merger, up, true);
    *(transposed ? &change->left : &change->right) = factor_of(merger, down, false);

    const StoredTensor *magnitudes = module->keys[KEY_MAGNITUDE];
    if (!magnitudes)
        return true;
    if (shape_elements(&magnitudes->shape) != up->shape.dims[0])
        return refuse_shape(merger, magnitudes, NULL, target, error);
    change->dense = dense_of(merger, magnitudes, &(Shape){1, {up->shape.dims[0]}});
    change->magnitudes_by_column = transposed;
    return check_type(merger, magnitudes, error);
}

static bool describe_dense(Merger *merger, const LoraModule *module, KeyKind kind,
                           const Target *target, Change *change, GError **error)
{
    const StoredTensor *key = module->keys[kind];
    Shape shape = target_shape(target);
    bool transposed = target->transposed && shape.rank == 2;
    if (transposed)
        shape = (Shape){2, {shape.dims[1], shape.dims[0]}};
    /* A 1x1 convolution may stand for a linear layer, and the reverse. */
    if (shape_elements(&key->shape) != shape_elements(&shape) ||
        merged_width(&key->shape) != merged_width(&shape))
        return refuse_shape(merger, key, NULL, target, error);
    if (!check_type(merger, key, error))
        return false;
    bool saved = kind == KEY_SAVED || kind == KEY_SAVED_BIAS;
    change->kind = saved ? CHANGE_REPLACEMENT : CHANGE_DIFFERENCE;
    change->dense = dense_of(merger, key, &shape);
    if (transposed)
        change->dense.view = keep(merger, view_new_transposed(change->dense.view));
    if (saved && target->plus_one)
        change->dense.view = keep(merger, view_new_shifted(change->dense.view, 1));
    return kind != KEY_UP_BIAS || find_scale(merger, module, &change->scale, error);
}

static bool check_target(const Merger *merger, const Tensor *tensor, GError **error)
{
    const View *view = tensor->view;
    uint64_t width = merged_width(&view->shape);
    const char *problem = !type_can_decode(view->type) ? "its type cannot be decoded"
                          : view->rows == 0            ? "it is empty"
                          : width > VIEW_MAX_COLUMNS   ? "its rows are too long"
                          : width % view->columns != 0 ? "it is a quantized vector"
                                                       : NULL;
    return !problem ||
           status_fail(error, "%s: cannot be merged into %s (%s in %s), since %s; " WRONG_MODEL,
                       merger->adapter->path, tensor->name, shape_text(&view->shape).text,
                       view->type->name, problem);
}

bool merger_apply(Merger *merger, const LoraModule *module, KeyKind kind, const Target *target,
                  GError **error)
{
    Tensor *tensor = target->tensor;
    Change change = {.span = target->span, .strength = merger->strength, .scale = 1};
    if (!check_target(merger, tensor, error) ||
        !(kind == KEY_DOWN ? describe_pair(merger, module, target, &change, error)
                           : describe_dense(merger, module, kind, target, &change, error)))
        return false;
    if (!(fabs(change.strength * change.scale) <= FLT_MAX))
        return status_fail(error, "%s: a strength of %g and a scale of %g overflow; lower them",
                           merger->adapter->path, change.strength, change.scale);
    const double factors[] = {change.strength, change.scale};
    g_array_append_vals(merger->model->merged_factors, factors, G_N_ELEMENTS(factors));
    if (change.strength == 0)
        return true;
    View *merged = view_new_merged(tensor->view, &change, error);
    if (!merged)
        return false;
    keep(merger, tensor->view);
    tensor->view = merged;
    return true;
}
