#include "model/lora/heads.h"

#include "base/json.h"
#include "model/architecture.h"
#include "model/views/transforms.h"

#include <inttypes.h>
#include <string.h>

#define OUTPUT_MODULE "lm_head"
#define TIE_KEY "tie_word_embeddings"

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

/* transformers takes the number of labels from id2label, so that must have `count` entries. */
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
    for (size_t i = 0; i < model->tensor_count; i++)
        if (list_has_pattern_for(patterns, model->tensors[i].name))
            model_replace_view(model, &model->tensors[i], NULL);
    model_drop_tensors(model);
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

static Tensor *find_weight(const TargetIndex *targets, const char *module)
{
    LoraTarget target;
    return targets_find(targets, module, PARAMETER_WEIGHT, &target, NULL) ? target.tensor : NULL;
}

Tensor *tied_output_embedding(const TargetIndex *targets, const LoraAdapter *adapter)
{
    const json_t *names = json_object_get(adapter->key_rules, "embeddings");
    for (size_t i = 0; i < json_array_size(names); i++) {
        Tensor *embedding = find_weight(targets, json_string_value(json_array_get(names, i)));
        if (embedding && embedding->view->shape.rank == 2)
            return embedding;
    }
    return NULL;
}

TiedOutput tied_output_find(const Model *model, const TargetIndex *targets,
                            const LoraAdapter *adapter)
{
    TiedOutput tied = {.copy = find_weight(targets, OUTPUT_MODULE)};
    const json_t *setting = json_object_get(model->config, TIE_KEY);
    if (!setting)
        setting = json_object_get(json_object_get(model->config, "text_config"), TIE_KEY);
    bool is_tied = tied.copy ? json_is_true(setting)
                             : (model->config || model->metadata) && !json_is_false(setting);
    tied.embedding = is_tied ? tied_output_embedding(targets, adapter) : NULL;
    return tied.embedding ? tied : (TiedOutput){0};
}

bool tied_output_is_named(const char *module)
{
    return strcmp(module, OUTPUT_MODULE) == 0 || g_str_has_suffix(module, "." OUTPUT_MODULE);
}

bool tied_output_is_separable(const Model *model)
{
    if (model->metadata)
        return gguf_arch_count(model->metadata, "pooling_type", 0, 0) == 0;
    if (json_is_true(json_object_get(model->config, "is_encoder_decoder")))
        return false;
    if (json_object_get(model->config, "architectures"))
        return model_class_matches(model->config, MODEL_CLASS_GENERATES);
    g_autoptr(json_t) description = architecture_describe_folder(model);
    return description != NULL;
}

/* Older multimodal checkpoints keep a whole language model, with its head, under one prefix. */
static const char *head_name(const Model *model, const Tensor *embedding)
{
    if (model->metadata)
        return GGUF_OUTPUT;
    if (g_str_has_prefix(embedding->name, "language_model.model."))
        return "language_model." OUTPUT_MODULE ".weight";
    return OUTPUT_MODULE ".weight";
}

bool tied_output_untie(Model *model, const TiedOutput *tied, GError **error)
{
    g_autoptr(json_t) description =
        model->metadata ? architecture_describe(model, model->architecture) : NULL;
    if (json_is_true(json_object_get(description, "always_tied")))
        return status_fail(error,
                           "%s: the LoRA trains the embedding and the output layer apart, but "
                           "llama.cpp ties them in every %s model; merge it into the model's "
                           "safetensors, and run that with transformers",
                           model->path, model->architecture);
    json_t *nested = json_object_get(model->config, "text_config");
    if (json_object_get(nested, TIE_KEY))
        json_object_set_new(nested, TIE_KEY, json_false());
    if (model->config)
        json_object_set_new(model->config, TIE_KEY, json_false());
    if (tied->copy)
        return true;

    const View *table = tied->embedding->view;
    model_add_tensor(model, head_name(model, tied->embedding),
                     view_new_first_rows(table, table->rows));
    return model_finish(model, error);
}

typedef struct {
    View view;
    const View *source, *fill;
} ResizedView;

static bool read_resized(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const ResizedView *self = (const ResizedView *)view;
    size_t kept = first_row < self->source->rows ? MIN(rows, self->source->rows - first_row) : 0;
    if (kept > 0 && !view_read(self->source, first_row, kept, weights, error))
        return false;
    float *rest = weights + kept * view->columns;
    if (kept < rows && self->fill)
        return view_read(self->fill, first_row + kept, rows - kept, rest, error);
    memset(rest, 0, (rows - kept) * view->columns * sizeof *rest);
    return true;
}

/* A matrix or vector cut or extended to `rows`. The rows past the source's are those of `fill`, or
 * zeros if that is NULL. */
static View *view_new_resized(const View *source, uint64_t rows, const View *fill)
{
    Shape shape = source->shape;
    shape.dims[0] = rows;
    ResizedView *self = g_new(ResizedView, 1);
    view_init(&self->view, read_resized, &shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    self->source = source;
    self->fill = fill;
    return &self->view;
}

/* A tensor with a row for each token, and what the adapter has for it. */
typedef struct {
    Tensor *tensor; /* NULL where the model has none */
    const StoredTensor *saved;
    uint64_t trained_rows; /* the model's, and the run of trainable tokens that follows them */
} TokenTable;

enum { EMBEDDING, HEAD, HEAD_BIAS, TABLE_COUNT };

static uint64_t rows_of(const Tensor *tensor)
{
    return tensor->view->shape.dims[0];
}

static bool differs_only_in_rows(const StoredTensor *key, const Tensor *tensor)
{
    Shape shape = tensor->view->shape;
    shape.dims[0] = key->shape.dims[0];
    return shape.rank <= 2 && shape.dims[0] > 0 && shape_equal(&shape, &key->shape) &&
           type_can_decode(key->type) && tensor->view->rows == rows_of(tensor);
}

/* The number of rows, counting the trainable tokens that follow the first `rows` without a gap. */
static uint64_t rows_with_tokens(const json_t *indices, uint64_t rows)
{
    size_t count = json_array_size(indices), run = 0;
    g_autofree bool *trained = g_new0(bool, count + 1);
    for (size_t i = 0; i < count; i++) {
        uint64_t row = (uint64_t)json_integer_value(json_array_get(indices, i));
        if (row >= rows && row - rows < count)
            trained[row - rows] = true;
    }
    while (trained[run])
        run++;
    return rows + run;
}

/* The token table that a module changes, or NULL. */
static TokenTable *table_of(TokenTable *tables, const TargetIndex *targets,
                            const LoraModule *module)
{
    LoraTarget target;
    if (!targets_find(targets, module->name, PARAMETER_WEIGHT, &target, NULL))
        return NULL;
    for (size_t i = EMBEDDING; i <= HEAD; i++)
        if (target.tensor && target.tensor == tables[i].tensor)
            return &tables[i];
    return !target.tensor && tied_output_is_named(module->name) ? &tables[HEAD] : NULL;
}

static void set_vocab_size(Model *model, uint64_t rows)
{
    json_t *nested = json_object_get(model->config, "text_config");
    if (nested)
        json_object_set_new(nested, "vocab_size", json_integer((json_int_t)rows));
    if (model->config && (!nested || json_object_get(model->config, "vocab_size")))
        json_object_set_new(model->config, "vocab_size", json_integer((json_int_t)rows));
}

bool vocabulary_resize(LoraMerger *merger, const TargetIndex *targets, const TiedOutput *tied,
                       GError **error)
{
    const LoraAdapter *adapter = merger->adapter;
    Model *model = merger->model;
    TokenTable tables[TABLE_COUNT] = {{.tensor = tied_output_embedding(targets, adapter)}};
    LoraTarget head, bias;
    if (!tables[EMBEDDING].tensor)
        return true;
    if (!targets_find(targets, OUTPUT_MODULE, PARAMETER_WEIGHT, &head, error) ||
        !targets_find(targets, OUTPUT_MODULE, PARAMETER_BIAS, &bias, error))
        return false;
    tables[HEAD].tensor = head.tensor;
    tables[HEAD_BIAS].tensor = bias.tensor;

    uint64_t old_rows = rows_of(tables[EMBEDDING].tensor);
    for (guint i = 0; i < adapter->modules->len; i++) {
        const LoraModule *module = adapter->modules->pdata[i];
        bool may_resize = module->keys[KEY_SAVED] || module->keys[KEY_TOKENS];
        TokenTable *table = may_resize ? table_of(tables, targets, module) : NULL;
        if (!table)
            continue;
        table->saved = module->keys[KEY_SAVED];
        if (table == &tables[HEAD])
            tables[HEAD_BIAS].saved = module->keys[KEY_SAVED_BIAS];
        if (module->keys[KEY_TOKENS])
            table->trained_rows =
                rows_with_tokens(lora_config_token_indices(merger->config, module), old_rows);
    }
    if (tied->embedding) {
        TokenTable *embedding = &tables[EMBEDDING], *output = &tables[HEAD];
        embedding->saved = embedding->saved ? embedding->saved : output->saved;
        output->saved = output->saved ? output->saved : embedding->saved;
        output->trained_rows = embedding->trained_rows;
    }

    const StoredTensor *saved =
        tables[EMBEDDING].saved ? tables[EMBEDDING].saved : tables[HEAD].saved;
    uint64_t rows = MAX(tables[EMBEDDING].trained_rows, old_rows);
    if (saved && differs_only_in_rows(saved, tables[EMBEDDING].tensor))
        rows = saved->shape.dims[0];
    if (rows == old_rows)
        return true;
    if (merger->strength == 0) {
        for (guint i = adapter->modules->len; i-- > 0;)
            if (table_of(tables, targets, adapter->modules->pdata[i]))
                g_ptr_array_remove_index(adapter->modules, i);
        return true;
    }
    if (rows < old_rows && model->adapters->len > 0)
        return status_fail(error,
                           "%s: has %" PRIu64 " tokens, fewer than the %" PRIu64
                           " that the adapters before it leave; name it first",
                           adapter->path, rows, old_rows);

    for (TokenTable *table = tables; table < tables + TABLE_COUNT; table++) {
        Tensor *tensor = table->tensor;
        if (!tensor || tensor->view->rows != rows_of(tensor))
            continue;
        View *fill = NULL;
        if (table->saved && differs_only_in_rows(table->saved, tensor) &&
            table->saved->shape.dims[0] == rows) {
            fill = view_new_stored(adapter->header->input, table->saved);
            g_ptr_array_add(model->owned, fill);
        }
        if (!fill && rows > MAX(rows_of(tensor), table->trained_rows))
            return status_fail(error,
                               "%s: was trained with %" PRIu64
                               " tokens, but lacks the new rows of %s; "
                               "save it again from the trained model, with both the embedding and "
                               "the output layer",
                               adapter->path, rows, tensor->name);
        model_replace_view(model, tensor, view_new_resized(tensor->view, rows, fill));
    }
    merger->added_rows = (int64_t)rows - (int64_t)old_rows;
    set_vocab_size(model, rows);
    model_count_weights(model);
    return true;
}
