#include "export/gguf/tensor_table.h"

#include "base/embedded.h"
#include "container/tensor_name.h"
#include "model/architecture.h"

#include <string.h>

const char *gguf_split_block_name(const char *name, uint64_t *block)
{
    char *rest = NULL;
    if (g_str_has_prefix(name, GGUF_BLOCK) && g_ascii_isdigit(name[strlen(GGUF_BLOCK)]))
        *block = g_ascii_strtoull(name + strlen(GGUF_BLOCK), &rest, 10);
    return rest && *rest == '.' ? rest : NULL;
}

void export_add_tensor(Export *export, ExportTensor tensor)
{
    size_t count = export->tensor_count++;
    bool full = (count & (count - 1)) == 0; /* the capacity is a power of two */
    if (full)
        export->tensors = g_renew(ExportTensor, export->tensors, MAX(2 * count, 1));
    export->tensors[count] = tensor;
}

void *export_keep(Export *export, void *allocation)
{
    g_ptr_array_add(export->owned, allocation);
    return allocation;
}

/* Leading dimensions of 1 do not count, since GGUF does not keep them. */
static unsigned true_rank(const Shape *shape)
{
    unsigned ones = 0;
    while (ones < shape->rank && shape->dims[ones] == 1)
        ones++;
    return shape->rank - ones;
}

const char *export_unquantizable_reason(const char *name, const View *view)
{
    if (view->type->kind == TYPE_KIND_OTHER)
        return "integers";
    if (shape_elements(&view->shape) == 0)
        return "empty";
    if (strstr(name_last_word(name), "mask") && !name_is_parameter(name, view->shape.rank))
        return "mask";
    if (true_rank(&view->shape) >= 2)
        return NULL;
    if (g_str_has_suffix(name, "bias"))
        return "bias";
    if (strstr(name, "norm"))
        return "norm";
    return true_rank(&view->shape) == 0 ? "scalar" : "vector";
}

typedef enum { BEFORE_BLOCKS, IN_BLOCK, AFTER_BLOCKS } TensorSection;

/* What follows from a name without its block number. Large models repeat each many times. */
typedef struct {
    TensorSection section;
    size_t rank;              /* within the section; SIZE_MAX for an unknown role */
    const char *fixed_reason; /* or NULL */
} TensorRole;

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
    return g_str_has_suffix(name, "weight") ? NULL
           : g_str_has_suffix(name, "bias") ? "bias"
                                            : "not a weight";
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

static SortedTensor place(const json_t *roles, GHashTable *seen, const ExportTensor *tensor)
{
    SortedTensor placed = {.tensor = *tensor};
    const char *rest = gguf_split_block_name(tensor->name, &placed.block);
    const char *name = rest ? rest : tensor->name;

    TensorRole *role = g_hash_table_lookup(seen, name);
    if (!role) {
        role = role_new(roles, name, rest != NULL);
        g_hash_table_insert(seen, (char *)name, role);
    }
    placed.role = role;
    return placed;
}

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
    if (true_rank(shape) != 3)
        return true_rank(shape) > 3;
    return strstr(tensor->name, "conv") ||
           (shape_columns(shape) < SHORTEST_MATRIX_ROW && !strstr(tensor->name, "exps"));
}

static const char *fixed_reason(const ExportTensor *tensor, const TensorRole *role)
{
    const char *reason = export_unquantizable_reason(tensor->name, tensor->view);
    if (!reason)
        reason = role->fixed_reason;
    return !reason && is_convolution(tensor) ? "convolution" : reason;
}

void tensor_table_finish(Export *export, const Type *fixed_type)
{
    g_autoptr(json_t) roles = embedded_json("roles.json");
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autofree SortedTensor *placed = g_new(SortedTensor, export->tensor_count);
    for (size_t i = 0; i < export->tensor_count; i++)
        placed[i] = place(roles, seen, &export->tensors[i]);
    qsort(placed, export->tensor_count, sizeof *placed, compare_placed);

    bool has_output = g_hash_table_contains(seen, GGUF_OUTPUT);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        *tensor = placed[i].tensor;
        tensor->tied = !has_output && strcmp(tensor->name, GGUF_EMBEDDING) == 0;
        if (!tensor->fixed_reason)
            tensor->fixed_reason = fixed_reason(tensor, placed[i].role);
        if (tensor->fixed_reason)
            tensor->fixed_type = fixed_type ? fixed_type : tensor->view->type;
    }
}
