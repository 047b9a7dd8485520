#include "export/gguf/tensors/integer_tensors.h"

#include "base/json.h"

#include <inttypes.h>

enum { MAX_LISTED = 1024, MAX_INDEX = 1 << 24 };

typedef struct {
    View view;
    const Tensor *source;
    uint32_t limit;
} IndexView;

/* llama.cpp aborts at an index that is out of range. */
static bool read_indices(const View *view, uint64_t first_row, size_t rows, float *values,
                         GError **error)
{
    const IndexView *self = (const IndexView *)view;
    if (!view_read(self->source->view, first_row, rows, values, error))
        return false;
    for (size_t i = 0; i < rows * view->columns; i++) {
        if (values[i] >= 0 && values[i] < (float)self->limit)
            continue;
        status_set(error, STATUS_CORRUPT,
                   "%s: %s holds %.0f, where config.json allows 0 to %u; correct config.json, or "
                   "download the model again",
                   self->source->view->input->path, self->source->name, (double)values[i],
                   self->limit - 1);
        return false;
    }
    return true;
}

static void add_indices(Export *export, const Tensor *source, const char *name, uint32_t limit)
{
    IndexView *self = g_new(IndexView, 1);
    *self = (IndexView){.source = source, .limit = MIN(limit, MAX_INDEX)};
    const Type *type = type_from_safetensors("I32");
    view_init(&self->view, read_indices, &source->view->shape, type);
    self->view.stored_type = source->view->type;
    export_add_tensor(export, (ExportTensor){.source_name = source->name,
                                             .name = name,
                                             .view = export_keep(export, &self->view),
                                             .fixed_type = type,
                                             .fixed_reason = "integers"});
}

/* `sum_key` is NULL, or the config key that gets the list's sum, for the rules that follow. */
static bool add_key(Export *export, JsonSettings *config, const Tensor *source, const char *name,
                    const char *sum_key, GError **error)
{
    const View *view = source->view;
    int64_t values[MAX_LISTED] = {0}, sum = 0;
    size_t count = shape_elements(&view->shape);
    if (count > MAX_LISTED)
        return status_fail(error, "%s: %s has %zu numbers, past the limit of %d; check the file",
                           export->model->path, source->name, count, MAX_LISTED);
    if (!view_read_indices(view, 0, view->rows, values, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (values[i] < 0 || (sum_key && (values[i] == 0 || values[i] > INT32_MAX - sum))) {
            status_set(error, STATUS_CORRUPT,
                       "%s: %s holds %" PRId64
                       ", which llama.cpp cannot use; download the model again",
                       view->input->path, source->name, values[i]);
            return false;
        }
        sum += sum_key ? values[i] : 0;
    }
    gguf_set_numbers(export->metadata, export_arch_key(export, name), GGUF_U64, values, count);
    if (sum_key)
        json_object_set_new(config->values, sum_key, json_integer(sum));
    return true;
}

bool integer_tensors_match(const json_t *rule)
{
    return member_text(rule, "indices_below") || json_is_true(json_object_get(rule, "as_metadata"));
}

bool integer_tensors_add(const SourceTensors *sources, JsonSettings *config, const json_t *rule,
                         const char *name, uint32_t block, const Shape *shape, GError **error)
{
    ExportTensor found = {0};
    if (!source_tensors_find(sources, rule, block, shape, &found, error))
        return false;
    const Tensor *source = model_find(sources->export->model, found.source_name);
    const char *limit = member_text(rule, "indices_below");
    if (!limit)
        return add_key(sources->export, config, source, name, member_text(rule, "sum"), error);
    add_indices(sources->export, source, name, settings_count(config, limit));
    return true;
}
