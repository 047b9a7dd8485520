#include "encode/quantized_model.h"

#include "base/integers.h"
#include "encode/encoding.h"
#include "model/dialects.h"
#include "model/views/transforms.h"

#include <string.h>

typedef struct {
    View view;
    Encoder *encoder;
    size_t index;
    const Type *type;
    ExportTensor tensor; /* with the view that the type takes */
} RoundTrip;

/* Leaves weights `first` to `end` in scratch->decoded, after as many others as it says. */
static bool round_span(const RoundTrip *self, uint64_t first, uint64_t end, Scratch *scratch,
                       size_t *lead, GError **error)
{
    TensorEncoding encoding;
    if (!encoding_start(&encoding, self->encoder, self->index, self->type, scratch, error))
        return false;
    encoding.tensor = &self->tensor;
    size_t columns = self->tensor.view->columns;
    uint64_t first_row = first / encoding.span_unit * encoding.span_unit / columns;
    Slice slice = {first_row, divide_up(end, columns) - first_row};
    if (!encoding_run(&encoding, slice, scratch, NULL, error))
        return false;
    if (self->type->kind == TYPE_KIND_SCALED) {
        scratch_reserve(scratch, scratch->span.count);
        scheme_decode(&encoding.storage.scheme, &scratch->span, scratch->decoded);
        *lead = first - scratch->span.first;
    } else {
        encoding_decode_blocks(&encoding, slice.rows * columns, scratch);
        *lead = first - first_row * columns;
    }
    return true;
}

static bool read_rounded(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    uint64_t first = first_row * view->columns;
    size_t count = rows * view->columns, lead;
    Scratch scratch = {0};
    bool done = round_span((const RoundTrip *)view, first, first + count, &scratch, &lead, error);
    if (done)
        memcpy(weights, scratch.decoded + lead, count * sizeof *weights);
    scratch_clear(&scratch);
    return done;
}

static bool read_kept(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error)
{
    return view_read(((const RoundTrip *)view)->tensor.view, first_row, rows, weights, error);
}

View *view_new_round_trip(Encoder *encoder, size_t tensor, const Type *type)
{
    const ExportTensor *source = &encoder->export->tensors[tensor];
    RoundTrip *self = g_new(RoundTrip, 1);
    *self = (RoundTrip){.encoder = encoder, .index = tensor, .type = type, .tensor = *source};
    self->tensor.view = encoder_view(source, type);
    self->tensor.matrix = NULL;
    const View *view = self->tensor.view;
    if (type == view->type || encoder_storage(&encoder->target, source, type).copied)
        view_init(&self->view, read_kept, &view->shape, view->type);
    else
        view_init(&self->view, read_rounded, &view->shape,
                  type->kind == TYPE_KIND_FLOAT ? type : type_get(TYPE_F32));
    self->view.stored_type = type;
    return &self->view;
}

Model *quantized_model_new(Encoder *encoder, const Type *const *types, const char *path,
                           GError **error)
{
    const Export *export = encoder->export;
    g_autoptr(Model) model = model_new_like(export->model, path);
    model->format = export->metadata ? NULL : export->format;
    model->metadata = export->metadata ? gguf_metadata_copy(export->metadata) : NULL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        View *view = view_new_round_trip(encoder, i, types[i]);
        if (encoder_view(tensor, types[i]) != tensor->view) {
            g_ptr_array_add(model->owned, view);
            view = view_new_transposed(view);
        }
        model_add_tensor(model, tensor->name, view);
    }
    return (model->metadata || dialects_undo(model, error)) && model_finish(model, error)
               ? g_steal_pointer(&model)
               : NULL;
}
