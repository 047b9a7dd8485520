#include "model/experts.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "base/text.h"
#include "formats/module_names.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    View view;
    const View *matrices[];
} StackView;

static bool read_stack(const View *view, uint64_t first_row, size_t rows, float *weights,
                       GError **error)
{
    uint64_t height = view->shape.dims[1];
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done;
        count = MIN(rows - done, height - row % height);
        if (!view_read(((const StackView *)view)->matrices[row / height], row % height, count,
                       weights + done * view->columns, error))
            return false;
    }
    return true;
}

static ViewRun locate_in_stack(const View *view, uint64_t first)
{
    uint64_t size = view->shape.dims[1] * view->columns;
    return (ViewRun){((const StackView *)view)->matrices[first / size], first % size,
                     size - first % size};
}

View *view_new_stack(const View *const *matrices, size_t count)
{
    const View *first = matrices[0];
    StackView *self = g_malloc(sizeof *self + count * sizeof(const View *));
    view_init(&self->view, read_stack, &(Shape){3, {count, first->rows, first->columns}},
              first->type);
    self->view.stored_type = first->stored_type;
    self->view.locate = locate_in_stack;
    for (size_t i = 0; i < count; i++) {
        self->matrices[i] = matrices[i];
        self->view.stored_bytes += view_stored_bytes(matrices[i]);
        if (matrices[i]->type != first->type)
            self->view.type = type_get(TYPE_F32);
    }
    return &self->view;
}

/* Row r of group g is the source's row first + g * stride + r. */
typedef struct {
    View view;
    const View *source;
    uint64_t first, stride, height;
} RowGroupView;

static bool read_row_groups(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    const RowGroupView *self = (const RowGroupView *)view;
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t group = (first_row + done) / self->height, row = (first_row + done) % self->height;
        count = MIN(rows - done, self->height - row);
        if (!view_read(self->source, self->first + group * self->stride + row, count,
                       weights + done * view->columns, error))
            return false;
    }
    return true;
}

static ViewRun locate_in_row_groups(const View *view, uint64_t first)
{
    const RowGroupView *self = (const RowGroupView *)view;
    uint64_t size = self->height * view->columns, row = self->first + first / size * self->stride;
    return (ViewRun){self->source, row * view->columns + first % size, size - first % size};
}

View *view_new_row_groups(const View *source, uint64_t groups, uint64_t first, uint64_t count)
{
    RowGroupView *self = g_new(RowGroupView, 1);
    *self = (RowGroupView){
        .source = source, .first = first, .stride = source->rows / groups, .height = count};
    view_init(&self->view, read_row_groups, &(Shape){3, {groups, count, source->columns}},
              source->type);
    self->view.stored_type = source->stored_type;
    self->view.locate = locate_in_row_groups;
    uint64_t bytes = view_stored_bytes(source);
    self->view.stored_bytes =
        bytes / self->stride * count + bytes % self->stride * count / self->stride;
    return &self->view;
}

View *view_new_expert(const View *stack, uint64_t index)
{
    uint64_t height = stack->shape.dims[1];
    View *view = view_new_row_groups(stack, 1, index * height, height);
    view->shape = (Shape){2, {height, stack->columns}};
    return view;
}

View *view_new_halves(const View *stack, bool second)
{
    uint64_t half = stack->shape.dims[1] / 2;
    return view_new_row_groups(stack, stack->shape.dims[0], second ? half : 0, half);
}

typedef struct {
    View view;
    const View *source;
    bool odd;
} AlternateView;

static bool read_alternate(const View *view, uint64_t first_row, size_t rows, float *weights,
                           GError **error)
{
    const AlternateView *self = (const AlternateView *)view;
    size_t count = rows * view->columns;
    /* An output is a row of a stack, or one number of the biases. */
    size_t output = view->shape.rank == 3 ? view->columns : 1;
    size_t source_rows = view->shape.rank == 3 ? 2 : 1;
    g_autofree float *both = g_new(float, 2 * count);
    if (!view_read(self->source, first_row * source_rows, rows * source_rows, both, error))
        return false;
    for (size_t at = 0; at < count; at += output)
        memcpy(weights + at, both + 2 * at + (self->odd ? output : 0), output * sizeof *weights);
    return true;
}

static ViewRun locate_alternate(const View *view, uint64_t first)
{
    const AlternateView *self = (const AlternateView *)view;
    uint64_t output = view->shape.rank == 3 ? view->columns : 1, within = first % output;
    return (ViewRun){self->source, (first / output * 2 + self->odd) * output + within,
                     output - within};
}

View *view_new_alternate(const View *fused, bool odd)
{
    AlternateView *self = g_new(AlternateView, 1);
    *self = (AlternateView){.source = fused, .odd = odd};
    Shape shape = fused->shape;
    shape.dims[1] /= 2;
    view_init(&self->view, read_alternate, &shape, fused->type);
    self->view.stored_type = fused->stored_type;
    self->view.locate = locate_alternate;
    self->view.stored_bytes = view_stored_bytes(fused) / 2;
    return &self->view;
}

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
