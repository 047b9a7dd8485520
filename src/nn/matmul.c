#include "nn/matmul.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <signal.h>

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
/* Not from omp.h, which belongs to one compiler. The setting is the calling thread's own. */
void omp_set_num_threads(int count);
#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ
#define omp_set_num_threads(count)
#else
#error "quantplan needs a oneDNN that was built for OpenMP, or for no threads"
#endif

#if defined(__SANITIZE_THREAD__)
/* ThreadSanitizer sees oneDNN's allocations but not the atomics that publish them. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:libdnnl.so\n";
}
#endif

/* Large enough that packing the operands costs little beside multiplying them. With few rows the
 * weights' traffic is what counts: tiles are narrower, to share it, and rounding would add to it.
 */
enum { TILE_ROWS = 512, TILE_COLUMNS = 1024, FEW_ROWS = 128, NARROW_COLUMNS = 256, ALIGNED = 64 };

typedef struct {
    const Matmul *product;
    dnnl_engine_t engine;
    bool bf16;
    size_t columns, across; /* of a tile, and the tiles in a row of them */
} Tiling;

/* oneDNN's objects for one tile. */
enum { LEFT, RIGHT, RESULT, SCRATCH, ARGUMENTS };
typedef struct {
    dnnl_memory_desc_t shapes[SCRATCH];
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    dnnl_exec_arg_t arguments[ARGUMENTS];
    uint16_t *rounded[RESULT];
} Call;

#if DNNL_VERSION_MAJOR >= 3
#define SHAPE(call, which) ((call)->shapes[which])
#define shape_init dnnl_memory_desc_create_with_strides
#define shape_clear dnnl_memory_desc_destroy
#define append_sum(operations) dnnl_post_ops_append_sum(operations, 1, 0, dnnl_data_type_undef)

static dnnl_status_t describe(Call *call, dnnl_engine_t engine)
{
    return dnnl_matmul_primitive_desc_create(&call->description, engine, SHAPE(call, LEFT),
                                             SHAPE(call, RIGHT), NULL, SHAPE(call, RESULT),
                                             call->attributes);
}
#else
#define SHAPE(call, which) (&(call)->shapes[which])
#define shape_init dnnl_memory_desc_init_by_strides
#define shape_clear(shape) (void)(shape)
#define append_sum(operations) dnnl_post_ops_append_sum(operations, 1)

static dnnl_status_t describe(Call *call, dnnl_engine_t engine)
{
    dnnl_matmul_desc_t operation;
    dnnl_status_t status = dnnl_matmul_desc_init(&operation, SHAPE(call, LEFT), SHAPE(call, RIGHT),
                                                 NULL, SHAPE(call, RESULT));
    return status ? status
                  : dnnl_primitive_desc_create(&call->description, &operation, call->attributes,
                                               engine, NULL);
}
#endif

#define TRY(step)                                                                                  \
    do {                                                                                           \
        dnnl_status_t tried = (step);                                                              \
        if (tried != dnnl_success)                                                                 \
            return tried;                                                                          \
    } while (0)

static bool succeeded(dnnl_status_t status, GError **error)
{
    return status == dnnl_success ||
           status_fail(error, "oneDNN cannot multiply two matrices (%s); free some memory",
                       dnnl_status2str(status));
}

/* Some of oneDNN's kernels point the stack at the start of a buffer on the heap, where a signal's
 * handler would overwrite whatever lies before it. So signals wait while one runs. */
static sigset_t enter_library(void)
{
    omp_set_num_threads(1);
    return workers_block_signals();
}

static void leave_library(const sigset_t *blocked_before)
{
    pthread_sigmask(SIG_SETMASK, blocked_before, NULL);
}

static void call_clear(Call *call)
{
    for (int i = 0; i < ARGUMENTS; i++)
        dnnl_memory_destroy(call->arguments[i].memory);
    dnnl_stream_destroy(call->stream);
    dnnl_primitive_destroy(call->primitive);
    dnnl_primitive_desc_destroy(call->description);
    dnnl_primitive_attr_destroy(call->attributes);
    dnnl_post_ops_destroy(call->sum);
    for (int i = 0; i < SCRATCH; i++)
        shape_clear(SHAPE(call, i));
    g_free(call->rounded[LEFT]);
    g_free(call->rounded[RIGHT]);
}

static dnnl_status_t add_matrix(Call *call, const Tiling *tiling, int which, Operand matrix,
                                size_t rows, size_t columns)
{
    static const int names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    void *values = (void *)matrix.values;
    bool rounds = tiling->bf16 && which != RESULT;
    if (rounds) {
        size_t lines = matrix.transposed ? columns : rows;
        size_t length = matrix.transposed ? rows : columns;
        values = call->rounded[which] = g_try_new(uint16_t, lines * length);
        if (!values)
            return dnnl_out_of_memory;
        for (size_t line = 0; line < lines; line++)
            row_kernels()->to_bf16(matrix.values + line * matrix.stride, length,
                                   call->rounded[which] + line * length);
        matrix.stride = length;
    }
    dnnl_dims_t sizes = {(dnnl_dim_t)rows, (dnnl_dim_t)columns}, strides = {1, 1};
    strides[matrix.transposed] = (dnnl_dim_t)matrix.stride;
    TRY(shape_init(&call->shapes[which], 2, sizes, rounds ? dnnl_bf16 : dnnl_f32, strides));
    call->arguments[which].arg = names[which];
    return dnnl_memory_create(&call->arguments[which].memory, SHAPE(call, which), tiling->engine,
                              values);
}

static dnnl_status_t prepare(Call *call, dnnl_engine_t engine, bool accumulate)
{
    TRY(dnnl_primitive_attr_create(&call->attributes));
    /* The library's own scratch memory cannot be shared by threads. */
    TRY(dnnl_primitive_attr_set_scratchpad_mode(call->attributes, dnnl_scratchpad_mode_user));
    if (accumulate) {
        TRY(dnnl_post_ops_create(&call->sum));
        TRY(append_sum(call->sum));
        TRY(dnnl_primitive_attr_set_post_ops(call->attributes, call->sum));
    }
    TRY(describe(call, engine));
    call->arguments[SCRATCH].arg = DNNL_ARG_SCRATCHPAD;
    TRY(dnnl_memory_create(
        &call->arguments[SCRATCH].memory,
        dnnl_primitive_desc_query_md(call->description, dnnl_query_scratchpad_md, 0), engine,
        DNNL_MEMORY_ALLOCATE));
    TRY(dnnl_primitive_create(&call->primitive, call->description));
    return dnnl_stream_create(&call->stream, engine, dnnl_stream_default_flags);
}

static dnnl_status_t execute(Call *call, const Tiling *tiling, const Matmul *tile)
{
    Operand result = {tile->result, tile->stride, false};
    TRY(add_matrix(call, tiling, LEFT, tile->left, tile->rows, tile->depth));
    TRY(add_matrix(call, tiling, RIGHT, tile->right, tile->depth, tile->columns));
    TRY(add_matrix(call, tiling, RESULT, result, tile->rows, tile->columns));
    TRY(prepare(call, tiling->engine, tile->accumulate));
    TRY(dnnl_primitive_execute(call->primitive, call->stream, ARGUMENTS, call->arguments));
    return dnnl_stream_wait(call->stream);
}

static bool multiply_tile(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Tiling *tiling = context;
    size_t row = task / tiling->across * TILE_ROWS,
           column = task % tiling->across * tiling->columns;
    Matmul tile = *tiling->product;
    tile.rows = MIN(TILE_ROWS, tile.rows - row);
    tile.columns = MIN(tiling->columns, tile.columns - column);
    tile.left.values += row * (tile.left.transposed ? 1 : tile.left.stride);
    tile.right.values += column * (tile.right.transposed ? tile.right.stride : 1);
    tile.result += row * tile.stride + column;
    /* A matrix of one line has no layout that the primitive can tell from its strides. */
    if (tile.rows == 1 || tile.columns == 1 || tile.depth == 1)
        return matmul_here(&tile, error);

    sigset_t blocked = enter_library();
    Call call = {0};
    dnnl_status_t status = execute(&call, tiling, &tile);
    call_clear(&call);
    leave_library(&blocked);
    return succeeded(status, error);
}

/* There is one for the life of the program, since oneDNN remembers its kernels by engine. */
static dnnl_status_t find_engine(dnnl_engine_t *found)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static dnnl_engine_t engine;
    pthread_mutex_lock(&lock);
    dnnl_status_t status = engine ? dnnl_success : dnnl_engine_create(&engine, dnnl_cpu, 0);
    *found = engine;
    pthread_mutex_unlock(&lock);
    return status;
}

bool matmul(const Runtime *runtime, const Matmul *product, GError **error)
{
    if (product->rows == 0 || product->columns == 0)
        return true;
    bool few = product->rows <= FEW_ROWS;
    size_t across = divide_up(product->columns, few ? NARROW_COLUMNS : TILE_COLUMNS);
    Tiling tiling = {.product = product, .bf16 = !few && matmul_uses_bf16(runtime)};
    tiling.columns = round_up(divide_up(product->columns, across), ALIGNED);
    tiling.across = divide_up(product->columns, tiling.columns);
    return succeeded(find_engine(&tiling.engine), error) &&
           runtime_spread(runtime, divide_up(product->rows, TILE_ROWS) * tiling.across,
                          multiply_tile, &tiling, error);
}

bool matmul_here(const Matmul *product, GError **error)
{
    const Operand *left = &product->left, *right = &product->right;
    char left_form = left->transposed ? 'T' : 'N';
    char right_form = right->transposed ? 'T' : 'N';
    sigset_t blocked = enter_library();
    dnnl_status_t status =
        dnnl_sgemm(left_form, right_form, (dnnl_dim_t)product->rows, (dnnl_dim_t)product->columns,
                   (dnnl_dim_t)product->depth, 1, left->values, (dnnl_dim_t)left->stride,
                   right->values, (dnnl_dim_t)right->stride, product->accumulate, product->result,
                   (dnnl_dim_t)product->stride);
    leave_library(&blocked);
    return succeeded(status, error);
}

bool matmul_uses_bf16(const Runtime *runtime)
{
    /* Later instruction sets have the bits of those that they extend. */
    unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
    return !runtime->float32 && codec_isa() == ISA_AVX512 &&
           ((unsigned)dnnl_get_effective_cpu_isa() & needed) == needed;
}
