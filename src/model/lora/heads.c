#include "model/lora/heads.h"

#include <inttypes.h>
#include <string.h>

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

/* The first rows of a matrix or vector, which go on with those of `fill`, or else with zeros. */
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

/* How far the trainable tokens reach past `rows` without a gap. */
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

/* The table that a module's weight is, or NULL. */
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
    if (!targets_find(targets, LORA_OUTPUT_MODULE, PARAMETER_WEIGHT, &head, error) ||
        !targets_find(targets, LORA_OUTPUT_MODULE, PARAMETER_BIAS, &bias, error))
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
        g_ptr_array_add(model->owned, tensor->view);
        tensor->view = view_new_resized(tensor->view, rows, fill);
    }
    merger->added_rows = (int64_t)rows - (int64_t)old_rows;
    set_vocab_size(model, rows);
    model_count_weights(model);
    return true;
}
