#include "model/experts.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "base/text.h"
#include "formats/module_names.h"
#include "model/views/regroup.h"

#include <inttypes.h>
#include <string.h>

#define NUMBER_MARK ".E."

/* A stack stays fused past these limits, which are far above any real model's. */
enum { MAX_EXPERTS = 4096, MAX_MADE = 1 << 20 };

static json_t *entry_for(const Model *model)
{
    g_autoptr(json_t) data = embedded_json("fused_experts.json");
    json_t *entry = json_object_get(data, model->architecture);
    return json_incref(json_is_string(entry) ? json_object_get(data, json_string_value(entry))
                                             : entry);
}

bool unfused_suits(const Model *model, const Format *format)
{
    g_autoptr(json_t) entry = entry_for(model);
    return list_has_text(json_object_get(entry, "formats"), format->name);
}

bool unfused_loses_transformers(const Model *model)
{
    g_autoptr(json_t) entry = entry_for(model);
    bool needs = json_is_true(json_object_get(entry, "transformers_needs_fused"));
    for (size_t i = 0; needs && i < model->tensor_count; i++)
        if (module_is_expert(model->tensors[i].name))
            return true;
    return false;
}

static void *keep(GPtrArray *owned, void *allocation)
{
    g_ptr_array_add(owned, allocation);
    return allocation;
}

/* The name with its ending replaced by one of the entry's tables, as a new string; NULL if the
 * table has no such ending. */
static char *with_new_ending(const json_t *entry, const char *table, const char *name)
{
    const char *ending;
    json_t *replacement;
    json_object_foreach (json_object_get(entry, table), ending, replacement)
        if (g_str_has_suffix(name, ending))
            return g_strdup_printf("%.*s%s", (int)(strlen(name) - strlen(ending)), name,
                                   json_string_value(replacement));
    return NULL;
}

static const char *const *numbered(const json_t *entry, const char *name, uint64_t experts,
                                   GPtrArray *owned)
{
    g_autofree char *pattern = with_new_ending(entry, "stacks", name);
    if (!pattern || experts > MAX_EXPERTS || owned->len > MAX_MADE)
        return NULL;
    const char *mark = g_strrstr(pattern, NUMBER_MARK);
    const char **names = keep(owned, g_new(const char *, experts));
    for (uint64_t i = 0; i < experts; i++)
        names[i] = keep(owned, g_strdup_printf("%.*s.%" PRIu64 ".%s", (int)(mark - pattern),
                                               pattern, i, mark + strlen(NUMBER_MARK)));
    return names;
}

const char *const *unfused_names(const Model *model, const char *name, uint64_t experts,
                                 GPtrArray *owned)
{
    g_autoptr(json_t) entry = entry_for(model);
    return numbered(entry, name, experts, owned);
}

static void add_experts(GArray *tensors, const char *const *names, const View *stack,
                        GPtrArray *owned)
{
    for (uint64_t i = 0; i < stack->shape.dims[0]; i++) {
        UnfusedTensor expert = {names[i], names[i], keep(owned, view_new_expert(stack, i))};
        g_array_append_val(tensors, expert);
    }
}

/* Appends a stack's experts to `tensors`. False if the entry does not know the tensor as a
 * stack. */
static bool split_stack(GArray *tensors, const json_t *entry, const Tensor *tensor,
                        GPtrArray *owned)
{
    const View *view = tensor->view;
    if (view->shape.rank != 3 || view->rows == 0 || view->type->kind != TYPE_KIND_FLOAT)
        return false;
    uint64_t experts = view->shape.dims[0];
    const char *const *whole = numbered(entry, tensor->name, experts, owned);
    if (whole) {
        add_experts(tensors, whole, view, owned);
        return true;
    }
    g_autofree char *gate_name = g_strconcat(tensor->name, ".gate", NULL);
    g_autofree char *up_name = g_strconcat(tensor->name, ".up", NULL);
    const char *const *gates = numbered(entry, gate_name, experts, owned);
    const char *const *ups = numbered(entry, up_name, experts, owned);
    if (!gates || !ups || view->shape.dims[1] % 2 != 0)
        return false;
    add_experts(tensors, gates, keep(owned, view_new_halves(view, false)), owned);
    add_experts(tensors, ups, keep(owned, view_new_halves(view, true)), owned);
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(((const UnfusedTensor *)a)->name,
                                  ((const UnfusedTensor *)b)->name);
}

GArray *unfused_tensors(const Model *model, bool split, GPtrArray *owned)
{
    g_autoptr(json_t) entry = split ? entry_for(model) : NULL;
    GArray *tensors =
        g_array_sized_new(FALSE, FALSE, sizeof(UnfusedTensor), (guint)model->tensor_count);
    for (const Tensor *from = model->tensors; from < model->tensors + model->tensor_count; from++) {
        if (entry && split_stack(tensors, entry, from, owned))
            continue;
        char *renamed = with_new_ending(entry, "renames", from->name);
        UnfusedTensor tensor = {renamed ? keep(owned, renamed) : from->name, from->name,
                                from->view};
        g_array_append_val(tensors, tensor);
    }
    if (entry)
        g_array_sort(tensors, compare_names);
    return tensors;
}
