#include "nn/expert_products.h"

#include "base/integers.h"
#include "nn/matmul.h"

/* A slab is still in the core's cache when it is multiplied. */
enum { SLAB_WEIGHTS = 1 << 18, SLAB_ROWS_STEP = 64 };

typedef struct {
    const Mixture *mixture;
    const Weights *stack;
    const float *from;
    float *to;
    bool back, accumulate;
    size_t slab_rows, slabs;
    float **rooms; /* a slab for each worker */
} Products;

static Matmul product_of(const Products *products, const float *slab, size_t first_row, size_t rows,
                         size_t visit, size_t count)
{
    size_t height = products->stack->rows, columns = products->stack->columns;
    if (products->back)
        return (Matmul){.rows = count,
                        .depth = rows,
                        .columns = columns,
                        .left = {products->from + visit * height + first_row, height, false},
                        .right = {slab, columns, false},
                        .result = products->to + visit * columns,
                        .stride = columns,
                        .accumulate = products->accumulate || first_row > 0};
    return (Matmul){.rows = count,
                    .depth = columns,
                    .columns = rows,
                    .left = {products->from + visit * columns, columns, false},
                    .right = {slab, columns, true},
                    .result = products->to + visit * height + first_row,
                    .stride = height};
}

static bool multiply_slab(void *context, size_t task, unsigned worker, GError **error)
{
    const Products *products = context;
    const Mixture *mixture = products->mixture;
    const Weights *stack = products->stack;
    size_t expert = task / products->slabs,
           first_row = task % products->slabs * products->slab_rows;
    size_t rows = MIN(products->slab_rows, stack->rows - first_row);
    size_t visit = mixture->starts[expert], last = mixture->starts[expert + 1];
    if (visit == last)
        return true;
    float **slab = &products->rooms[worker];
    if ((!*slab && !(*slab = runtime_floats(products->slab_rows * stack->columns, error))) ||
        !view_read(stack->stack, expert * stack->rows + first_row, rows, *slab, error))
        return false;
    for (size_t end; visit < last; visit = end) {
        end = mixture_run_end(mixture, expert, visit);
        Matmul product = product_of(products, *slab, first_row, rows, visit, end - visit);
        if (!matmul_here(&product, error))
            return false;
    }
    return true;
}

/* On the way back an expert's slabs add to the same rows, so one worker takes them in turn. */
static bool multiply_slabs(void *context, size_t expert, unsigned worker, GError **error)
{
    const Products *products = context;
    for (size_t slab = 0; slab < products->slabs; slab++)
        if (!multiply_slab(context, expert * products->slabs + slab, worker, error))
            return false;
    return true;
}

static bool run(Products products, const Runtime *runtime, GError **error)
{
    const Weights *stack = products.stack;
    size_t experts = products.mixture->network->experts;
    products.slab_rows =
        MIN(stack->rows, round_up(divide_up(SLAB_WEIGHTS, stack->columns), SLAB_ROWS_STEP));
    products.slabs = divide_up(stack->rows, products.slab_rows);
    products.rooms = g_new0(float *, runtime->threads);
    bool done = runtime_spread(runtime, products.back ? experts : experts * products.slabs,
                               products.back ? multiply_slabs : multiply_slab, &products, error);
    for (unsigned i = 0; i < runtime->threads; i++)
        g_free(products.rooms[i]);
    g_free(products.rooms);
    return done;
}

bool experts_multiply(const Mixture *mixture, const Weights *stack, const float *inputs,
                      float *outputs, const Runtime *runtime, GError **error)
{
    return run((Products){mixture, stack, inputs, .to = outputs}, runtime, error);
}

bool experts_multiply_back(const Mixture *mixture, const Weights *stack, const float *outputs,
                           float *inputs, bool accumulate, const Runtime *runtime, GError **error)
{
    return run((Products){mixture, stack, outputs, inputs, .back = true, .accumulate = accumulate},
               runtime, error);
}
