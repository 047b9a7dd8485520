#include "export/gguf/joined_sources.h"

#include "base/json.h"
#include "model/views/concatenate.h"

#include <inttypes.h>

/* Finds the tensor of one name, as the rule would find its source. */
static bool find_named(const SourceTensors *sources, const json_t *rule, const char *name,
                       uint32_t block, const Shape *shape, ExportTensor *found, GError **error)
{
    g_autoptr(json_t) own =
        json_pack("{sssO}", "source", name, "shape", json_object_get(rule, "shape"));
    return source_tensors_find(sources, own, block, shape, found, error);
}

bool joined_sources_find_shards(const SourceTensors *sources, const json_t *rule, uint32_t block,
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

bool joined_sources_find_pair(const SourceTensors *sources, const json_t *rule, uint32_t block,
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
