#include "model/lora/classifier_head.h"

#include "base/json.h"
#include "model/transforms.h"

#include <string.h>

/* Names the model's class for the task: LlamaForCausalLM becomes LlamaForTokenClassification. */
static void set_class(json_t *config, const char *suffix)
{
    const char *name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    if (!name)
        return;
    g_autoptr(GRegex) task = g_regex_new("(For[A-Z]\\w*|(LMHead)?Model)?$", 0, 0, NULL);
    g_auto(GStrv) parts = g_regex_split(task, name, 0);
    json_object_set_new(config, "architectures",
                        json_pack("[s+]", parts[0] ? parts[0] : "", suffix));
}

/* transformers counts the labels in id2label. */
static void set_labels(json_t *config, uint64_t count)
{
    if (json_object_size(json_object_get(config, "id2label")) == count)
        return;
    json_t *labels = json_object(), *ids = json_object();
    for (uint64_t id = 0; id < count; id++) {
        ShortText label = text_short("LABEL_%" G_GUINT64_FORMAT, id);
        json_object_set_new(labels, label.text + strlen("LABEL_"), json_string(label.text));
        json_object_set_new(ids, label.text, json_integer((json_int_t)id));
    }
    json_object_set_new(config, "id2label", labels);
    json_object_set_new(config, "label2id", ids);
    json_object_del(config, "num_labels");
}

static void remove_heads(Model *model, const json_t *patterns)
{
    size_t kept = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        Tensor tensor = model->tensors[i];
        if (!list_has_pattern_for(patterns, tensor.name)) {
            model->tensors[kept++] = tensor;
            continue;
        }
        g_free(tensor.name);
        g_ptr_array_add(model->owned, tensor.view);
    }
    model->tensor_count = kept;
}

static void add_saved(const LoraMerger *merger, const LoraModule *module, LoraKeyKind kind)
{
    if (!module->keys[kind])
        return;
    g_autofree char *name =
        g_strconcat(module->name, kind == KEY_SAVED ? ".weight" : ".bias", NULL);
    View *stored = view_new_stored(merger->adapter->header->input, module->keys[kind]);
    g_ptr_array_add(merger->model->owned, stored);
    model_add_tensor(merger->model, name, view_new_widened(stored));
}

bool classifier_head_take(const LoraMerger *merger, const TargetIndex *targets, bool *changed,
                          GError **error)
{
    enum { MAX_LABELS = 1 << 20 };
    const LoraAdapter *adapter = merger->adapter;
    Model *model = merger->model;
    const json_t *data = json_object_get(adapter->key_rules, "classifiers");
    const json_t *heads = json_object_get(data, "heads");
    const char *task = json_string_value(lora_config_get(merger->config, "task_type"));
    const char *suffix = task ? member_text(json_object_get(data, "classes"), task) : NULL;
    *changed = false;
    if (!suffix || !model->config)
        return true;

    g_autoptr(GPtrArray) modules = g_ptr_array_new();
    bool is_new = false;
    uint64_t labels = 0;
    for (guint i = 0; i < adapter->modules->len; i++) {
        LoraModule *module = adapter->modules->pdata[i];
        const StoredTensor *saved = module->keys[KEY_SAVED];
        g_autofree char *name = g_strconcat(module->name, ".weight", NULL);
        /* A masked language model has no pooler, which its classifier needs. */
        bool is_pooler = list_has_pattern_for(json_object_get(data, "poolers"), name);
        if (!saved || saved->shape.rank != 2 || !(is_pooler || list_has_pattern_for(heads, name)))
            continue;
        LoraTarget target;
        if (!targets_find(targets, module->name, PARAMETER_WEIGHT, &target, error))
            return false;
        if (is_pooler && target.tensor)
            continue;
        is_new |= !target.tensor || target.span.count != saved->shape.dims[0];
        if (!list_has_pattern_for(json_object_get(data, "hidden_layers"), name))
            labels = saved->shape.dims[0];
        g_ptr_array_add(modules, module);
    }
    if (!is_new || labels == 0)
        return true;
    if (merger->strength == 0) {
        for (guint i = 0; i < modules->len; i++)
            g_ptr_array_remove(adapter->modules, modules->pdata[i]);
        return true;
    }
    if (!header_check_limit(adapter->header->input, "labels", labels, MAX_LABELS, error))
        return false;

    remove_heads(model, heads);
    remove_heads(model, json_object_get(data, "language_heads"));
    for (guint i = 0; i < modules->len; i++) {
        add_saved(merger, modules->pdata[i], KEY_SAVED);
        add_saved(merger, modules->pdata[i], KEY_SAVED_BIAS);
    }
    set_class(model->config, suffix);
    set_labels(model->config, labels);
    *changed = true;
    return model_finish(model, error);
}
