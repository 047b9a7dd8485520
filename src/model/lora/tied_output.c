#include "model/lora/tied_output.h"

#include "model/export/tensor_table.h"
#include "model/transforms.h"

#include <string.h>

#define TIE_KEY "tie_word_embeddings"

static Tensor *find_weight(const Targets *targets, const char *module)
{
    Target target;
    return targets_find(targets, module, PARAMETER_WEIGHT, &target, NULL) ? target.tensor : NULL;
}

TiedOutput tied_output_find(const Model *model, const Targets *targets, const Adapter *adapter)
{
    TiedOutput tied = {.copy = find_weight(targets, LORA_OUTPUT_MODULE)};
    const json_t *setting = json_object_get(model->config, TIE_KEY);
    bool is_tied = tied.copy ? json_is_true(setting)
                             : (model->config || model->metadata) && !json_is_false(setting);
    const json_t *names = json_object_get(adapter->spellings, "embeddings");
    for (size_t i = 0; is_tied && !tied.embedding && i < json_array_size(names); i++)
        tied.embedding = find_weight(targets, json_string_value(json_array_get(names, i)));
    return tied.embedding && tied.embedding->view->shape.rank == 2 ? tied : (TiedOutput){0};
}

bool tied_output_is_named(const char *module)
{
    return strcmp(module, LORA_OUTPUT_MODULE) == 0 ||
           g_str_has_suffix(module, "." LORA_OUTPUT_MODULE);
}

bool tied_output_untie(Model *model, const TiedOutput *tied, GError **error)
{
    json_t *nested = json_object_get(model->config, "text_config");
    if (json_object_get(nested, TIE_KEY))
        json_object_set_new(nested, TIE_KEY, json_false());
    if (model->config)
        json_object_set_new(model->config, TIE_KEY, json_false());
    if (tied->copy)
        return true;

    const View *table = tied->embedding->view;
    model_add_tensor(model, model->metadata ? GGUF_OUTPUT : LORA_OUTPUT_MODULE ".weight",
                     view_new_cut(table, table->rows));
    model->weight_count = model->weight_bytes = 0;
    return model_finish(model, error);
}
