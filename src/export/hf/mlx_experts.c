#include "export/hf/mlx_experts.h"

#include "export/gguf/tensor_table.h"
#include "export/hf/fusion.h"
#include "model/dialects.h"
#include "model/experts.h"

#include <string.h>

/* NULL, or a new string: an expert's name, with `middle` in place of ".experts.NUMBER.". */
static char *without_number(const char *name, const char *middle, uint64_t *number)
{
    const char *word = strstr(name, DIALECT_EXPERTS);
    if (!word || !g_ascii_isdigit(word[strlen(DIALECT_EXPERTS)]))
        return NULL;
    char *rest;
    *number = g_ascii_strtoull(word + strlen(DIALECT_EXPERTS), &rest, 10);
    return *rest == '.' ? g_strdup_printf("%.*s%s%s", (int)(word - name), name, middle, rest + 1)
                        : NULL;
}

void layer_experts_link(Export *export)
{
    g_autoptr(GHashTable) latest = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        uint64_t number;
        char *name = tensor->fixed_type ? NULL : without_number(tensor->name, "..", &number);
        if (!name)
            continue;
        ExportTensor *last = g_hash_table_lookup(latest, name);
        g_hash_table_insert(latest, name, tensor);
        if (last)
            fusion_link(last, tensor);
    }
}

/* The set that starts with this tensor, as one. */
static bool stack_ring(Export *export, const char *stack_word, const ExportTensor *first,
                       ExportTensor *stack, GError **error)
{
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const ExportTensor *tensor = first;
    uint64_t number = 0;
    do {
        g_free(without_number(tensor->name, "", &number));
        if (number != views->len || !shape_equal(&tensor->view->shape, &first->view->shape))
            return status_fail(error,
                               "%s: mlx-lm needs a block's experts numbered from 0 and of one "
                               "shape, and %s is not; choose another format",
                               export->model->path, tensor->source_name);
        g_ptr_array_add(views, (void *)tensor->view);
        g_ptr_array_add(names, (void *)tensor->source_name);
        tensor += tensor->next_fused;
    } while (tensor != first);

    *stack = *first;
    stack->next_fused = 0;
    stack->expert_names = export_keep(export, g_ptr_array_steal(names, NULL));
    stack->view =
        export_keep(export, view_new_stack((const View *const *)views->pdata, views->len));
    stack->source_name = export_keep(export, without_number(first->name, DIALECT_EXPERTS, &number));
    stack->name = export_keep(export, without_number(first->name, stack_word, &number));
    stack->module = export_keep(export, without_number(first->module, stack_word, &number));
    return true;
}

bool layer_experts_stack(Export *export, const char *stack_word, GError **error)
{
    layer_experts_link(export);
    g_autofree ExportTensor *all =
        g_memdup2(export->tensors, export->tensor_count * sizeof *export->tensors);
    g_autofree bool *follows = g_new0(bool, export->tensor_count);
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        if (all[i].next_fused > 0)
            follows[i + (size_t)all[i].next_fused] = true;
        if (follows[i])
            continue;
        export->tensors[kept] = all[i];
        if (all[i].next_fused != 0 &&
            !stack_ring(export, stack_word, &all[i], &export->tensors[kept], error))
            return false;
        kept++;
    }
    export->tensor_count = kept;
    return true;
}
