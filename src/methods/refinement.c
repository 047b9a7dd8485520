#include "methods/refinement.h"

#include "encode/encoding.h"
#include "encode/grid_sample.h"
#include "quant/codec.h"

#include <math.h>

static size_t index_of(const Refinement *refinement, const ExportTensor *own)
{
    return own ? (size_t)(own - refinement->export.tensors) : NO_TENSOR;
}

size_t refinement_tensor(const Refinement *refinement, const ExportTensor *of_network)
{
    if (!of_network)
        return NO_TENSOR;
    return index_of(refinement,
                    g_hash_table_lookup(refinement->by_source, of_network->source_name));
}

MatrixLocation refinement_locate(const Refinement *refinement, const Node *linear, size_t expert)
{
    const ExportTensor *weight = linear->parameter.weight;
    if (!linear->router)
        return (MatrixLocation){refinement_tensor(refinement, weight), 0};
    const ExportTensor *own = export_find_expert(refinement->by_source, weight, expert);
    bool stacked = own && (own->view->shape.rank == 3 || own->view->rows > linear->width);
    return (MatrixLocation){index_of(refinement, own), stacked ? expert * linear->width : 0};
}

Refinement *refinement_new(const MethodTarget *target, const Network *network)
{
    const Export *export = target->export;
    size_t count = export->tensor_count;
    Refinement *refinement = g_new(Refinement, 1);
    *refinement = (Refinement){.target = *target,
                               .network = network,
                               .export = *export,
                               .input_divisors = g_new0(const View *, count),
                               .on_grid = g_new0(bool, count),
                               .store = calib_store_new()};
    refinement->target.storages = g_memdup2(target->storages, count * sizeof(TensorStorage *));
    refinement->export.tensors = g_memdup2(export->tensors, count * sizeof *export->tensors);
    refinement->export.owned = g_ptr_array_new_with_free_func(g_free);
    refinement->by_source = export_by_source(&refinement->export);
    return refinement;
}

void refinement_free(Refinement *refinement)
{
    if (!refinement)
        return;
    g_free(refinement->export.tensors);
    g_ptr_array_unref(refinement->export.owned);
    g_free(refinement->target.storages);
    g_hash_table_unref(refinement->by_source);
    g_free(refinement->input_divisors);
    g_free(refinement->on_grid);
    calib_store_free(refinement->store);
    g_free(refinement);
}

bool refinement_find_grids(Refinement *refinement, GError **error)
{
    const Export *export = &refinement->export;
    for (size_t i = 0; i < export->tensor_count; i++) {
        GridSample sample;
        if (!grid_sample(&export->tensors[i], refinement_storage(refinement, i), &sample, error))
            return false;
        refinement->on_grid[i] = sample.stays_on_grid;
    }
    return true;
}

const View *refinement_keep(Refinement *refinement, View *view)
{
    g_ptr_array_add(refinement->export.owned, view);
    return view;
}

bool refinement_is_copied(const Refinement *refinement, size_t tensor)
{
    const Type *type = refinement_storage(refinement, tensor)->type;
    return refinement->on_grid[tensor] || !type_can_plan(type) ||
           (type_is_quantized(type) &&
            type == refinement->target.export->tensors[tensor].view->type);
}

bool refinement_is_quantized(const Refinement *refinement, size_t tensor)
{
    return tensor != NO_TENSOR && type_is_quantized(refinement_storage(refinement, tensor)->type) &&
           !refinement_is_copied(refinement, tensor);
}

static bool check_finite(const Model *model, const ExportTensor *tensor, GError **error)
{
    const View *view = tensor ? tensor->view : NULL;
    for (uint64_t number = 0; view && number < slice_count(view); number++) {
        Slice slice = slice_at(view, number);
        g_autofree float *weights = g_new(float, slice.rows * view->columns);
        if (!view_read(view, slice.first_row, slice.rows, weights, error))
            return false;
        if (!isfinite(codec_peak(weights, slice.rows * view->columns)))
            return encoding_refuse_not_finite(model, tensor->source_name, view, error);
    }
    return true;
}

bool refinement_check_finite(const Export *export, GError **error)
{
    for (size_t i = 0; i < export->tensor_count; i++)
        if (!check_finite(export->model, &export->tensors[i], error))
            return false;
    return true;
}

bool refinement_refuse_not_finite(const Refinement *refinement, GError **error)
{
    const Export *export = refinement->network->export;
    if (!refinement_check_finite(export, error))
        return false;
    status_set(error, STATUS_CORRUPT,
               "%s: its activations overflow, so it cannot be calibrated; check that the "
               "model is sound",
               export->model->path);
    return false;
}
