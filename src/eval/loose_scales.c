#include "eval/loose_scales.h"

#include "model/transforms.h"

#include <string.h>

static bool is_scale_of(const View *scale, const View *weight)
{
    const Shape *shape = &weight->shape;
    return scale->shape.rank == 1 && scale->type->kind == TYPE_KIND_FLOAT && weight->rows > 0 &&
           shape->rank >= 2 && scale->rows == (shape->rank == 3 ? shape->dims[0] : 1);
}

void loose_scales_fold(Export *export, GArray *tensors, const GArray *others)
{
    g_autoptr(GHashTable) own = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < tensors->len; i++) {
        const ExportTensor *tensor = &g_array_index(tensors, ExportTensor, i);
        g_hash_table_insert(own, (char *)tensor->name, (View *)tensor->view);
    }
    for (guint i = 0; i < others->len; i++)
        g_hash_table_remove(own, g_array_index(others, ExportTensor, i).name);

    g_autoptr(GHashTable) folded = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < tensors->len; i++) {
        ExportTensor *tensor = &g_array_index(tensors, ExportTensor, i);
        if (!g_str_has_suffix(tensor->name, ".weight"))
            continue;
        g_autofree char *name = g_strdup_printf(
            "%.*sscale", (int)(strlen(tensor->name) - strlen("weight")), tensor->name);
        View *scale = g_hash_table_lookup(own, name);
        if (!scale || !is_scale_of(scale, tensor->view))
            continue;
        View *scaled = view_new_scaled_runs(tensor->view, scale);
        g_ptr_array_add(export->owned, scaled);
        tensor->view = scaled;
        g_hash_table_add(folded, scale);
    }
    for (guint i = tensors->len; i-- > 0;)
        if (g_hash_table_contains(folded, g_array_index(tensors, ExportTensor, i).view))
            g_array_remove_index(tensors, i);
}
