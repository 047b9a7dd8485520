#include "export/gguf/tensors/source_tensors.h"

#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "export/gguf/tensors/integer_tensors.h"
#include "model/experts.h"
#include "model/views/concatenate.h"
#include "model/views/regroup.h"
#include "model/views/transforms.h"

#include <string.h>

#define EXPERT_MARK ".E."

/* A new string with `value` in place of the letter of a mark such as ".N.". */
static char *with_number(const char *pattern, const char *mark_text, uint32_t value)
{
    const char *mark = strstr(pattern, mark_text);
    if (!mark)
        return g_strdup(pattern);
    /* Not printf, which would take most of the time for a model with very many tensors. */
    char digits[sizeof "4294967295"] = {0};
    char *number = &digits[sizeof digits - 1];
    do {
        *--number = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    char *name = g_malloc(strlen(pattern) + strlen(number));
    size_t head = (size_t)(mark - pattern) + strlen(".");
    g_strlcpy(name, pattern, head + 1);
    g_stpcpy(g_stpcpy(name + head, number), pattern + head + strlen("N"));
    return name;
}

char *name_in_block(const char *pattern, uint32_t block)
{
    return with_number(pattern, BLOCK_MARK, block);
}

typedef struct {
    const SourceTensors *sources;
    const json_t *formulas; /* of the shape */
    const Shape *shape;
    /* How a fused stack lies: as [experts, inputs, outputs]; with its halves' outputs in turn. */
    bool transposed, alternating;
    bool either_way; /* a stack that has the wanted shape is not transposed after all */
    bool integers;   /* and not weights */
} WantedTensor;

static bool refuse_missing(const SourceTensors *sources, const char *name, GError **error)
{
    return status_fail(error,
                       "%s: has no tensor %s, which config.json calls for; correct config.json "
                       "if it is out of date, or else add the file that holds the tensor",
                       sources->export->model->path, name);
}

/* Claims a tensor, and checks that it is floats of `shape`: the last dimensions of the wanted
 * shape, with twice the rows if it is `fused`, and transposed if it is such a stack. */
static bool take(const WantedTensor *wanted, const Tensor *tensor, const Shape *shape, bool fused,
                 GError **error)
{
    const char *path = wanted->sources->export->model->path;
    const View *view = tensor->view;
    if (wanted->integers && !(type_is_index(view->type) && view->input))
        return status_fail(error, "%s: %s is %s, and must be I32 or I64; download the model again",
                           path, tensor->name, view->type->name);
    if (!wanted->integers && view->type->kind != TYPE_KIND_FLOAT)
        return status_fail(error,
                           "%s: %s holds %s codes, not weights; convert the model that it was "
                           "quantized from",
                           path, tensor->name, view->type->name);
    source_tensors_claim(wanted->sources, tensor);
    if (shape_equal(&view->shape, shape))
        return true;

    g_autoptr(GString) origin = g_string_new(NULL);
    for (size_t i = wanted->shape->rank - shape->rank; i < wanted->shape->rank; i++) {
        g_string_append(origin, origin->len ? " by " : "");
        size_t axis = wanted->transposed && shape->rank == 3 && i > 0 ? 3 - i : i;
        g_string_append(origin, fused && axis == 1 ? "2 * " : "");
        g_string_append(origin, json_string_value(json_array_get(wanted->formulas, axis)));
    }
    return status_fail(error,
                       "%s: %s is %s, but config.json makes it %s (%s); correct that, or use "
                       "the config.json that came with these weights",
                       path, tensor->name, shape_text(&view->shape).text, shape_text(shape).text,
                       origin->str);
}

/* Stacks numbered experts. The stack's source name is the first expert's, without the number. */
static bool stack_experts(const WantedTensor *wanted, const char *spelling, const Tensor *first,
                          ExportTensor *found, GError **error)
{
    Export *export = wanted->sources->export;
    const uint64_t *dims = wanted->shape->dims;
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (uint32_t expert = 0; expert < dims[0]; expert++) {
        g_autofree char *name = with_number(spelling, EXPERT_MARK, expert);
        const Tensor *tensor = g_hash_table_lookup(wanted->sources->by_name, name);
        if (!tensor)
            return refuse_missing(wanted->sources, name, error);
        if (!take(wanted, tensor, &(Shape){2, {dims[1], dims[2]}}, false, error))
            return false;
        g_ptr_array_add(views, tensor->view);
        g_ptr_array_add(names, tensor->name);
    }
    const char *ending = strstr(spelling, EXPERT_MARK) + strlen(".E");
    int stem = (int)(strlen(first->name) - strlen(ending) - strlen(".0"));
    found->source_name = export_keep(export, g_strdup_printf("%.*s%s", stem, first->name, ending));
    found->view =
        export_keep(export, view_new_stack((const View *const *)views->pdata, views->len));
    found->expert_names = export_keep(export, g_ptr_array_steal(names, NULL));
    return true;
}

/* The ".gate" or ".up" by which a spelling names a half of fused experts, or NULL. */
static const char *half_of(const WantedTensor *wanted, const char *spelling)
{
    const char *dot = strrchr(spelling, '.');
    bool of_experts = wanted->shape->rank == 3 || wanted->alternating;
    return of_experts && dot && (g_str_equal(dot, ".gate") || g_str_equal(dot, ".up")) ? dot : NULL;
}

/* Takes a tensor that is stored whole, or the half of a fused stack that `half` names. */
static bool take_stored(const WantedTensor *wanted, const Tensor *stored, const char *half,
                        ExportTensor *found, GError **error)
{
    Export *export = wanted->sources->export;
    Shape shape = *wanted->shape;
    if (half)
        shape.dims[1] *= 2;
    bool transposed = wanted->transposed && shape.rank == 3 &&
                      !(wanted->either_way && shape_equal(&stored->view->shape, &shape));
    if (transposed)
        shape = (Shape){3, {shape.dims[0], shape.dims[2], shape.dims[1]}};
    if (transposed && shape.dims[1] > VIEW_MAX_COLUMNS)
        return status_fail(error,
                           "%s: %s would have rows longer than the limit of %d; check the file",
                           export->model->path, stored->name, VIEW_MAX_COLUMNS);
    if (!take(wanted, stored, &shape, half != NULL, error))
        return false;
    found->source_name = stored->name;
    found->view =
        transposed ? export_keep(export, view_new_transposed(stored->view)) : stored->view;
    if (half) {
        found->source_name = export_keep(export, g_strconcat(stored->name, half, NULL));
        bool second = g_str_equal(half, ".up");
        found->view =
            export_keep(export, wanted->alternating ? view_new_alternate(found->view, second)
                                                    : view_new_halves(found->view, second));
    }
    if (shape.rank == 3)
        found->expert_names =
            unfused_names(export->model, found->source_name, shape.dims[0], export->owned);
    return true;
}

bool source_tensors_find(const SourceTensors *sources, const json_t *rule, uint32_t block,
                         const Shape *shape, ExportTensor *found, GError **error)
{
    WantedTensor wanted = {sources,
                           json_object_get(rule, "shape"),
                           shape,
                           json_is_true(json_object_get(rule, "fused_transposed")),
                           json_is_true(json_object_get(rule, "fused_alternating")),
                           json_is_true(json_object_get(rule, "fused_either_way")),
                           integer_tensors_match(rule)};
    const json_t *spellings = json_object_get(rule, "spellings");
    g_autoptr(GString) tried = g_string_new(NULL);
    for (size_t i = 0; i < MAX(json_array_size(spellings), 1); i++) {
        g_autofree char *spelling =
            name_in_block(spellings ? json_string_value(json_array_get(spellings, i))
                                    : member_text(rule, "source"),
                          block);
        /* The first expert, or the fused stack, shows whether the folder uses this spelling. */
        const char *half = half_of(&wanted, spelling);
        g_autofree char *name = half ? g_strndup(spelling, (size_t)(half - spelling))
                                     : with_number(spelling, EXPERT_MARK, 0);
        const Tensor *first = g_hash_table_lookup(sources->by_name, name);
        if (first && shape->rank == 3 && strstr(spelling, EXPERT_MARK))
            return stack_experts(&wanted, spelling, first, found, error);
        if (first)
            return take_stored(&wanted, first, half, found, error);
        g_string_append_printf(tried, "%s%s", i ? " or " : "", name);
    }
    return refuse_missing(sources, tried->str, error);
}
