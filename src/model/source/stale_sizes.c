/* Scripts that resize or prune a model often leave config.json as it was. data/stale_sizes.json
 * says which tensors show each size; a size that they leave open stays as it is. */
#include "model/source/source.h"

#include "base/embedded.h"
#include "base/json.h"
#include "model/dialects.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    Model *model;
    json_t *config;     /* the part that describes the text model */
    GPtrArray *tensors; /* of Tensor: those of the text model */
} TextModelSizes;

static uint64_t size_in_config(const TextModelSizes *text, const char *key)
{
    json_int_t size = json_integer_value(json_object_get(text->config, key));
    return size > 0 ? (uint64_t)size : 0;
}

/* Sets a size that the config states otherwise, with a warning. A size of 0 is unknown. */
static void correct(const TextModelSizes *text, const char *key, uint64_t size)
{
    uint64_t stated = size_in_config(text, key);
    if (stated == 0 || size == 0 || stated == size)
        return;
    g_autofree char *path = model_file_path(text->model, "config.json");
    warnings_add(text->model->warnings, "stale-size",
                 "%s: %s is %" PRIu64 ", but the tensors make it %" PRIu64 ", which is used", path,
                 key, stated, size);
    json_object_set_new(text->config, key, json_integer((json_int_t)size));
}

/* The size that the tensors show: `axes` maps endings of names to an axis of their shape. 0 unless
 * all such tensors agree. */
static uint64_t size_in_tensors(const TextModelSizes *text, json_t *axes)
{
    uint64_t size = 0;
    const char *ending;
    json_t *axis;
    json_object_foreach (axes, ending, axis) {
        for (guint i = 0; i < text->tensors->len; i++) {
            const Tensor *tensor = text->tensors->pdata[i];
            if (!g_str_has_suffix(tensor->name, ending))
                continue;
            const Shape *shape = &tensor->view->shape;
            json_int_t index = json_integer_value(axis);
            if (index >= shape->rank || (size > 0 && shape->dims[index] != size))
                return 0;
            size = shape->dims[index];
        }
    }
    return size;
}

/* q_proj has n_head * head_dim rows, so it settles one factor only if the other is certain:
 * head_dim from the shape of q_norm, or both from a q_proj that fits the config. */
static void correct_heads(const TextModelSizes *text, const json_t *rules)
{
    uint64_t queries = size_in_tensors(text, json_object_get(rules, "queries"));
    uint64_t keys = size_in_tensors(text, json_object_get(rules, "keys"));
    uint64_t head_dim = size_in_tensors(text, json_object_get(rules, "head_dim"));
    uint64_t heads = size_in_config(text, "num_attention_heads");
    /* OLMo's norm spans all the heads. */
    if (size_in_config(text, "head_dim") > 0 && head_dim > 0 && head_dim < queries &&
        queries % head_dim == 0) {
        correct(text, "head_dim", head_dim);
        heads = queries / head_dim;
        correct(text, "num_attention_heads", heads);
    }
    head_dim = size_in_config(text, "head_dim");
    if (head_dim == 0 && heads > 0)
        head_dim = size_in_config(text, "hidden_size") / heads;
    if (head_dim == 0 || queries % head_dim != 0 || queries / head_dim != heads)
        return;
    if (keys % head_dim == 0)
        correct(text, "num_key_value_heads", keys / head_dim);
}

/* Lowers num_hidden_layers if the stored layers are numbered from 0 without a gap and the final
 * norm is there. A config with fewer layers than are stored may be meant. layer_types can be
 * shortened only if its entries are all alike. */
static void correct_layers(const TextModelSizes *text)
{
    uint64_t stated = size_in_config(text, "num_hidden_layers"), count = 0, highest = 0;
    bool has_end = false;
    for (guint i = 0; i < text->tensors->len; i++) {
        const char *name = ((const Tensor *)text->tensors->pdata[i])->name;
        const char *layer = strstr(name, "layers.");
        has_end |= !layer && g_str_has_suffix(name, "norm.weight");
        if (layer && g_str_has_suffix(name, ".input_layernorm.weight")) {
            uint64_t number = g_ascii_strtoull(layer + strlen("layers."), NULL, 10);
            highest = MAX(highest, number);
            count++;
        }
    }
    if (!has_end || count == 0 || count >= stated || highest != count - 1)
        return;
    json_t *kinds = json_object_get(text->config, "layer_types");
    for (size_t i = 1; json_array_size(kinds) != count && i < json_array_size(kinds); i++)
        if (!json_equal(json_array_get(kinds, 0), json_array_get(kinds, i)))
            return;
    while (json_array_size(kinds) > count)
        json_array_remove(kinds, json_array_size(kinds) - 1);
    correct(text, "num_hidden_layers", count);
}

void stale_sizes_correct(Model *model)
{
    g_autoptr(json_t) knowledge = embedded_json("stale_sizes.json");
    if (!dialect_names_model(knowledge, "models", model))
        return;
    g_autoptr(GPtrArray) tensors = g_ptr_array_new();
    for (size_t i = 0; i < model->tensor_count; i++)
        if (!list_has_pattern_for(json_object_get(knowledge, "other_parts"),
                                  model->tensors[i].name))
            g_ptr_array_add(tensors, &model->tensors[i]);
    json_t *nested = json_object_get(model->config, "text_config");
    TextModelSizes text = {model, json_is_object(nested) ? nested : model->config, tensors};

    /* Another hidden_size means the config of another model, whose other settings are wrong too. */
    uint64_t n_embd = size_in_tensors(&text, json_object_get(knowledge, "hidden_size"));
    uint64_t stated = size_in_config(&text, "hidden_size");
    if (n_embd > 0 && stated > 0 && n_embd != stated)
        return;
    const char *key;
    json_t *axes;
    json_object_foreach (json_object_get(knowledge, "sizes"), key, axes)
        if (size_in_config(&text, key) > 0)
            correct(&text, key, size_in_tensors(&text, axes));
    correct_heads(&text, json_object_get(knowledge, "heads"));
    if (!dialect_names_model(knowledge, "layers_differ", model))
        correct_layers(&text);
}
