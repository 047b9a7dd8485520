#include "export/gguf/tensors/rule_source.h"

#include "base/json.h"
#include "model/views/concatenate.h"
#include "model/views/transforms.h"

#include <inttypes.h>

/* Finds the tensor of one name, as the rule would find its source. */
static bool find_named(const SourceTensors *sources, const json_t *rule, const char *name,
                       uint32_t block, const Shape *shape, ExportTensor *found, GError **error)
{
    g_autoptr(json_t) own =
        json_pack("{sssO}", "source", name, "shape", json_object_get(rule, "shape"));
    return source_tensors_find(sources, own, block, shape, found, error);
}

/* A table that is stored whole, or as numbered runs of its rows. It may have more rows than
 * `shape`, as padding. */
static bool find_shards(const SourceTensors *sources, const json_t *rule, uint32_t block,
                        const Shape *shape, ExportTensor *found, GError **error)
{
    g_autofree char *whole = name_in_block(member_text(rule, "source"), block);
    g_autofree char *stem = name_in_block(member_text(rule, "shards"), block);
    const Tensor *stored = g_hash_table_lookup(sources->by_name, whole);
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    while (!stored) {
        g_autofree char *name = g_strdup_printf("%s%u.weight", stem, views->len);
        const Tensor *shard = g_hash_table_lookup(sources->by_name, name);
        if (!shard)
            break;
        Shape own = {2, {shard->view->rows, shape_columns(shape)}};
        if (!find_named(sources, rule, name, block, &own, found, error))
            return false;
        g_ptr_array_add(views, shard->view);
    }
    if (views->len == 0) {
        Shape padded = {
            2, {MAX(shape->dims[0], stored ? stored->view->rows : 0), shape_columns(shape)}};
        return find_named(sources, rule, whole, block, &padded, found, error);
    }

    Export *export = sources->export;
    found->view = export_keep(
        export, view_new_concatenated_rows((const View *const *)views->pdata, views->len));
    found->source_name = export_keep(export, g_steal_pointer(&whole));
    return found->view->rows >= shape->dims[0] ||
           status_fail(error,
                       "%s: has no tensor %s%u.weight, and the shards before it hold only %" PRIu64
                       " of %" PRIu64 " rows; add the file that holds the tensor",
                       export->model->path, stem, views->len, found->view->rows, shape->dims[0]);
}

/* The source, with the columns of a second matrix of its shape after its own. */
static bool find_pair(const SourceTensors *sources, const json_t *rule, uint32_t block,
                      const Shape *shape, ExportTensor *found, GError **error)
{
    Export *export = sources->export;
    ExportTensor right = {0};
    if (!source_tensors_find(sources, rule, block, shape, found, error) ||
        !find_named(sources, rule, member_text(rule, "beside"), block, shape, &right, error))
        return false;
    if (shape->rank != 2 || shape_columns(shape) > VIEW_MAX_COLUMNS / 2)
        return status_fail(error,
                           "%s: %s would have rows longer than the limit of %d; check the file",
                           export->model->path, found->source_name, VIEW_MAX_COLUMNS);
    found->view = export_keep(export, view_new_concatenated_columns(found->view, right.view));
    found->source_name = export_keep(export, g_strconcat(found->source_name, ".joined", NULL));
    return true;
}

/* A vector that llama.cpp wants and the source lacks. `value` is a number, or a config key. */
static bool fill_vector(Export *export, JsonSettings *config, const json_t *value,
                        const Shape *shape, ExportTensor *tensor, GError **error)
{
    float filler =
        (float)(json_is_string(value) ? settings_real(config, json_string_value(value), 0)
                                      : json_number_value(value));
    if (shape->rank != 1 || shape->dims[0] > VIEW_MAX_COLUMNS)
        return status_fail(error, "%s: makes %s %s, which is past the limit of %d; correct it",
                           config->path, tensor->name, shape_text(shape).text, VIEW_MAX_COLUMNS);
    const View *ones = export_keep(export, view_new_ones(shape->dims[0]));
    const View *factor = export_keep(export, view_new_vector(&filler, 1));
    tensor->source_name = tensor->name;
    tensor->view = export_keep(export, view_new_scaled_runs(ones, factor));
    return true;
}

/* Multiplies a vector by the one row of the matrix that the rule names in "times". */
static bool multiply_by_row(const SourceTensors *sources, const json_t *rule, uint32_t block,
                            ExportTensor *tensor, GError **error)
{
    g_autoptr(json_t) of_row =
        json_pack("{sOs[sO]}", "source", json_object_get(rule, "times"), "shape", "1",
                  json_array_get(json_object_get(rule, "shape"), 0));
    ExportTensor row = {0};
    Shape shape = {2, {1, tensor->view->rows}};
    if (!source_tensors_find(sources, of_row, block, &shape, &row, error))
        return false;
    const View *factors = export_keep(sources->export, view_new_transposed(row.view));
    tensor->view = export_keep(sources->export, view_new_scaled_runs(tensor->view, factors));
    return true;
}

bool rule_source_find(const SourceTensors *sources, JsonSettings *config, const json_t *rule,
                      uint32_t block, const Shape *shape, ExportTensor *tensor, GError **error)
{
    const json_t *filler = json_object_get(rule, "filled_with");
    if (filler)
        return fill_vector(sources->export, config, filler, shape, tensor, error);
    if (member_text(rule, "shards"))
        return find_shards(sources, rule, block, shape, tensor, error);
    if (member_text(rule, "beside"))
        return find_pair(sources, rule, block, shape, tensor, error);
    Shape stored = *shape;
    if (json_is_true(json_object_get(rule, "may_be_padded"))) {
        g_autofree char *name = name_in_block(member_text(rule, "source"), block);
        const Tensor *vector = g_hash_table_lookup(sources->by_name, name);
        stored.dims[0] = MAX(stored.dims[0], vector ? vector->view->rows : 0);
    }
    if (!source_tensors_find(sources, rule, block, &stored, tensor, error))
        return false;
    if (stored.dims[0] > shape->dims[0])
        tensor->view =
            export_keep(sources->export, view_new_first_rows(tensor->view, shape->dims[0]));
    return !member_text(rule, "times") || multiply_by_row(sources, rule, block, tensor, error);
}
