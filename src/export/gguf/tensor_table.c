#include "export/gguf/tensor_table.h"

#include "base/embedded.h"
#include "model/architecture.h"

#include <string.h>

typedef enum { BEFORE_BLOCKS, IN_BLOCK, AFTER_BLOCKS } TensorSection;

/* What a name tells without its block number. It is worked out once, since large models repeat each
 * name many times. */
typedef struct {
    TensorSection section;
    size_t rank;              /* within the section; SIZE_MAX for an unknown role */
    const char *fixed_reason; /* or NULL */
} TensorRole;

/* A name's position in a list of stems, with each .weight before its bias; SIZE_MAX if it is not
 * listed. */
static size_t rank_in(const json_t *stems, const char *name)
{
    const char *dot = strrchr(name, '.');
    g_autofree char *stem = dot ? g_strndup(name, (size_t)(dot - name)) : g_strdup(name);
    for (size_t i = 0; i < json_array_size(stems); i++)
        if (strcmp(json_string_value(json_array_get(stems, i)), stem) == 0)
            return 2 * i + !g_str_has_suffix(name, ".weight");
    return SIZE_MAX;
}

static const char *reason_by_name(const json_t *roles, const char *name)
{
    const char *reason;
    json_t *parts;
    json_object_foreach (json_object_get(roles, "never_quantized"), reason, parts)
        for (size_t i = 0; i < json_array_size(parts); i++)
            if (strstr(name, json_string_value(json_array_get(parts, i))))
                return g_intern_string(reason);
    if (g_str_has_suffix(name, "weight"))
        return NULL;
    return g_str_has_suffix(name, "bias") ? "bias" : "not a weight";
}

/* A name within a block starts with the dot after the block's number. */
static TensorRole *role_new(const json_t *roles, const char *name, bool in_block)
{
    TensorRole *role = g_new(TensorRole, 1);
    role->fixed_reason = reason_by_name(roles, name);
    role->section = in_block ? IN_BLOCK : BEFORE_BLOCKS;
    role->rank =
        rank_in(json_object_get(roles, in_block ? "in_block" : "before_blocks"), name + in_block);
    if (!in_block && role->rank == SIZE_MAX) {
        role->section = AFTER_BLOCKS;
        role->rank = rank_in(json_object_get(roles, "after_blocks"), name);
    }
    return role;
}

typedef struct {
    ExportTensor tensor;
    const TensorRole *role;
    uint64_t block;
} SortedTensor;

static int compare_placed(const void *left, const void *right)
{
    const SortedTensor *a = left;
    const SortedTensor *b = right;
    if (a->role->section != b->role->section)
        return a->role->section < b->role->section ? -1 : 1;
    if (a->block != b->block)
        return a->block < b->block ? -1 : 1;
    if (a->role->rank != b->role->rank)
        return a->role->rank < b->role->rank ? -1 : 1;
    return text_compare_naturally(a->tensor.name, b->tensor.name);
}

/* Three dimensions are a stack of matrices (experts, or heads), unless the rows are as short as a
 * kernel's. */
static bool is_convolution(const ExportTensor *tensor)
{
    enum { SHORTEST_MATRIX_ROW = 32 };
    const Shape *shape = &tensor->view->shape;
    if (export_true_rank(shape) != 3)
        return export_true_rank(shape) > 3;
    return strstr(tensor->name, "conv") ||
           (shape_columns(shape) < SHORTEST_MATRIX_ROW && !strstr(tensor->name, "exps"));
}

void tensor_table_finish(Export *export, const Type *fixed_type)
{
    g_autoptr(json_t) roles = embedded_json("roles.json");
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autofree SortedTensor *placed = g_new(SortedTensor, export->tensor_count);
    for (size_t i = 0; i < export->tensor_count; i++) {
        placed[i] = (SortedTensor){.tensor = export->tensors[i]};
        const char *rest = gguf_split_block_name(export->tensors[i].name, &placed[i].block);
        const char *name = rest ? rest : export->tensors[i].name;
        if (!g_hash_table_contains(seen, name))
            g_hash_table_insert(seen, (char *)name, role_new(roles, name, rest != NULL));
        placed[i].role = g_hash_table_lookup(seen, name);
    }
    qsort(placed, export->tensor_count, sizeof *placed, compare_placed);

    bool has_output = g_hash_table_contains(seen, GGUF_OUTPUT);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        *tensor = placed[i].tensor;
        tensor->tied = !has_output && strcmp(tensor->name, GGUF_EMBEDDING) == 0;
        if (!tensor->fixed_reason)
            tensor->fixed_reason = export_unquantizable_reason(tensor->name, tensor->view);
        if (!tensor->fixed_reason)
            tensor->fixed_reason = placed[i].role->fixed_reason;
        if (!tensor->fixed_reason && is_convolution(tensor))
            tensor->fixed_reason = "convolution";
        if (tensor->fixed_reason && !tensor->fixed_type)
            tensor->fixed_type = fixed_type ? fixed_type : tensor->view->type;
    }
}
