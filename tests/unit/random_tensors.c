#include "random_tensors.h"

#include <math.h>
#include <string.h>

RandomTensors *random_tensors_new(const char *model_name)
{
    RandomTensors *all = g_new0(RandomTensors, 1);
    all->random = g_rand_new_with_seed(1);
    all->model.path = (char *)model_name;
    all->export = (Export){&all->model, .tensors = all->tensors, .metadata = gguf_metadata_new()};
    return all;
}

void random_tensors_free(RandomTensors *all)
{
    for (size_t i = 0; i < all->export.tensor_count; i++) {
        g_free(all->held[i].values);
        g_free(all->held[i].gradient);
    }
    gguf_metadata_free(all->export.metadata);
    g_rand_free(all->random);
    g_free(all);
}

float *random_floats(RandomTensors *all, size_t count, double middle, double reach)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)g_rand_double_range(all->random, middle - reach, middle + reach);
    return values;
}

static bool read_rows(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error G_GNUC_UNUSED)
{
    memcpy(weights, ((const RandomTensor *)view)->values + first_row * view->columns,
           rows * view->columns * sizeof *weights);
    return true;
}

RandomTensor *random_tensors_put(RandomTensors *all, const char *name, Shape shape)
{
    size_t index = 0, count = shape_elements(&shape);
    while (index < all->export.tensor_count && !g_str_equal(all->held[index].name, name))
        index++;
    g_assert(index < MAX_RANDOM_TENSORS);
    all->export.tensor_count = MAX(all->export.tensor_count, index + 1);
    RandomTensor *held = &all->held[index];
    g_free(held->values);
    g_free(held->gradient);
    view_init(&held->view, read_rows, &shape, type_get(TYPE_F32));
    g_strlcpy(held->name, name, sizeof held->name);
    held->values = shape.rank == 1
                       ? random_floats(all, count, 1, 0.5)
                       : random_floats(all, count, 0, 2 / sqrt((double)held->view.columns));
    held->gradient = g_new0(double, count);
    all->tensors[index] = (ExportTensor){held->name, held->name, .view = &held->view};
    return held;
}

bool gradient_matches(RandomTensors *all, float *values, const double *gradient, size_t count,
                      TestLoss *loss, void *context)
{
    static const float places[] = {-1, 1, -2, 2};
    const float step = 1e-3F;
    g_autofree float *before = g_memdup2(values, count * sizeof *values);
    for (int tries = 0; tries < 200; tries++) {
        /* Along such a direction, the slope is usually about the gradient's length. */
        g_autofree float *direction = random_floats(all, count, 0, sqrt(3));
        double expected = 0, squares = 0;
        for (size_t i = 0; i < count; i++) {
            expected += gradient[i] * direction[i];
            squares += gradient[i] * gradient[i];
        }
        double losses[G_N_ELEMENTS(places)] = {0};
        uint64_t routes[G_N_ELEMENTS(places)] = {0};
        size_t steady = 0;
        for (; steady < G_N_ELEMENTS(places); steady++) {
            for (size_t i = 0; i < count; i++)
                values[i] = before[i] + places[steady] * step * direction[i];
            losses[steady] = loss(context, &routes[steady]);
            if (routes[steady] != routes[0])
                break;
        }
        memcpy(values, before, count * sizeof *values);
        if (steady < 2)
            continue;
        /* Norms of small rows bend the loss within a step; the outer points correct for that. */
        double found = (losses[1] - losses[0]) / (2 * step);
        if (steady == G_N_ELEMENTS(places))
            found += (found - (losses[3] - losses[2]) / (4 * step)) / 3;
        bool matches = fabs(found - expected) < 2e-3 * sqrt(squares);
        if (!matches)
            g_printerr("the slope is %g, not %g; |gradient| is %g\n", found, expected,
                       sqrt(squares));
        return matches;
    }
    return false;
}
