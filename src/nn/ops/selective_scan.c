/* The selective scan of Mamba2 (Dao and Gu 2024). Each head has a state S [state_dim, head_dim],
 * and the heads of a group share B and C:
 *
 *     S[t] = exp(log_decay[t]) S[t-1] + B[t] x[t]        y[t] = C[t] . S[t]
 *
 * With L[t, s] the product of the decays after s up to t, that is
 *
 *     y[t]  = sum over s <= t of L[t, s] (C[t] . B[s]) x[s]
 *
 * So each gradient is the same scan with the roles changed, and no state is stored:
 *
 *     dC[t] = sum over s <= t of L[t, s] (dy[t] . x[s]) B[s]
 *     dB[s] = sum over t >= s of L[t, s] (x[s] . dy[t]) C[t]
 *     dx[s] = sum over t >= s of L[t, s] (B[s] . C[t]) dy[t]
 *     dlog_decay[r] = sum over t >= r of C[t] . dC[t] - B[t] . dB[t]
 *
 * The cache holds every head's state. */
#include "base/integers.h"
#include "nn/kernels/scan_kernels.h"
#include "nn/ops/op.h"

enum { SCAN_X, SCAN_B, SCAN_C, SCAN_LOG_DECAY };

/* One head of one sequence. The offsets are those of its first token, within each input. */
typedef struct {
    const OpCall *call;
    size_t n_head, head_dim, state_dim;
    size_t x_offset, group_offset, decay_offset;
    ptrdiff_t x_stride, group_stride;
} ScanHead;

static ScanHead scan_head(const OpCall *call, size_t sequence, size_t head)
{
    const ScanOptions *options = call->node->options;
    size_t first_row = sequence * call->length, width = call->node->width;
    size_t head_dim = width / options->n_head, group = head / (options->n_head / options->n_group);
    return (ScanHead){.call = call,
                      .n_head = options->n_head,
                      .head_dim = head_dim,
                      .state_dim = options->state_dim,
                      .x_offset = first_row * width + head * head_dim,
                      .group_offset = (first_row * options->n_group + group) * options->state_dim,
                      .decay_offset = first_row * options->n_head + head,
                      .x_stride = (ptrdiff_t)width,
                      .group_stride = (ptrdiff_t)(options->n_group * options->state_dim)};
}

static float decay_at(const ScanHead *head, size_t token)
{
    return decay_factor(head->call->x[SCAN_LOG_DECAY][head->decay_offset + token * head->n_head]);
}

static ScanRows head_rows(const ScanHead *head, const float *values)
{
    return (ScanRows){values + head->x_offset, head->x_stride};
}

static ScanRows group_rows(const ScanHead *head, size_t input)
{
    return (ScanRows){head->call->x[input] + head->group_offset, head->group_stride};
}

static bool forward_head(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const OpCall *call = context;
    const ScanOptions *options = call->node->options;
    ScanHead head = scan_head(call, task / options->n_head, task % options->n_head);
    size_t state_floats = head.state_dim * head.head_dim;
    g_autofree float *decays = runtime_floats(call->length + state_floats, error);
    if (!decays)
        return false;
    for (size_t t = 0; t < call->length; t++)
        decays[t] = decay_at(&head, t);
    float *state = call->cache ? call->cache + task * state_floats : decays + call->length;
    if (call->n_past == 0)
        floats_zero(state, state_floats);
    scan_kernels()->run(&(Scan){call->length, head.state_dim, head.head_dim,
                                group_rows(&head, SCAN_C), group_rows(&head, SCAN_B),
                                head_rows(&head, call->x[SCAN_X]), decays, call->y + head.x_offset,
                                head.x_stride, state});
    return true;
}

static bool scan_forward(const OpCall *call, GError **error)
{
    const ScanOptions *options = call->node->options;
    return runtime_spread(call->runtime, call->sequences * options->n_head, forward_head,
                          (void *)call, error);
}

static ScanRows reversed(ScanRows rows, size_t tokens)
{
    return (ScanRows){rows.first + (ptrdiff_t)(tokens - 1) * rows.stride, -rows.stride};
}

/* Runs a scan from a state of zeros into dense rows, forward in time or backward. */
static void scan_into(Scan scan, bool backward, float *outputs)
{
    scan.outputs = outputs;
    scan.output_stride = (ptrdiff_t)scan.value_dim;
    if (backward) {
        scan.queries = reversed(scan.queries, scan.tokens);
        scan.keys = reversed(scan.keys, scan.tokens);
        scan.values = reversed(scan.values, scan.tokens);
        scan.outputs += (scan.tokens - 1) * scan.value_dim;
        scan.output_stride = -scan.output_stride;
    }
    floats_zero(scan.state, scan.key_dim * scan.value_dim);
    scan_kernels()->run(&scan);
}

static size_t backward_floats(size_t length, size_t head_dim, size_t state_dim)
{
    return length * (2 + head_dim + 2 * state_dim) + head_dim * state_dim;
}

/* Adds to the gradients of the head's own inputs, and to `sums` [length, 2, state_dim] its share of
 * dB and dC. `scratch` holds backward_floats. */
static void backward_head(const ScanHead *head, float *scratch, float *sums)
{
    const OpCall *call = head->call;
    size_t length = call->length, head_dim = head->head_dim, state_dim = head->state_dim;
    float *decays = scratch, *decays_back = decays + length, *dx = decays_back + length;
    float *db = dx + length * head_dim, *dc = db + length * state_dim;
    float *state = dc + length * state_dim;
    /* Going back, a token's state decays by the factor of the token after it. */
    for (size_t t = 0; t < length; t++) {
        decays[t] = decay_at(head, t);
        decays_back[(length - t) % length] = decays[t];
    }
    ScanRows x = head_rows(head, call->x[SCAN_X]), dy = head_rows(head, call->dy);
    ScanRows b = group_rows(head, SCAN_B), c = group_rows(head, SCAN_C);
    scan_into((Scan){length, head_dim, state_dim, dy, x, b, decays, .state = state}, false, dc);
    scan_into((Scan){length, head_dim, state_dim, x, dy, c, decays_back, .state = state}, true, db);
    scan_into((Scan){length, state_dim, head_dim, b, c, dy, decays_back, .state = state}, true, dx);

    const RowKernels *kernels = row_kernels();
    double dlog_decay = 0;
    for (size_t t = length; t-- > 0;) {
        const float *db_row = db + t * state_dim, *dc_row = dc + t * state_dim;
        kernels->add(call->dx[SCAN_X] + head->x_offset + t * call->node->width, dx + t * head_dim,
                     1, head_dim);
        kernels->add(sums + 2 * t * state_dim, db_row, 1, state_dim);
        kernels->add(sums + (2 * t + 1) * state_dim, dc_row, 1, state_dim);
        dlog_decay += kernels->dot(c.first + (ptrdiff_t)t * c.stride, dc_row, state_dim);
        dlog_decay -= kernels->dot(b.first + (ptrdiff_t)t * b.stride, db_row, state_dim);
        call->dx[SCAN_LOG_DECAY][head->decay_offset + t * head->n_head] += (float)dlog_decay;
    }
}

/* A model may have one group, so a task takes only a bundle of a group's heads. Each bundle has its
 * own sums of dB and dC, which are then added in one order. */
enum { BUNDLE_HEADS = 8 };

typedef struct {
    const OpCall *call;
    size_t bundles;     /* in each group */
    size_t sums_floats; /* of each bundle */
    float *sums;        /* [sequences, n_group, bundles, length, 2, state_dim] */
} ScanBundles;

static bool backward_bundle(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                            GError **error)
{
    const ScanBundles *all = context;
    const OpCall *call = all->call;
    const ScanOptions *options = call->node->options;
    g_autofree float *scratch = runtime_floats(
        backward_floats(call->length, call->node->width / options->n_head, options->state_dim),
        error);
    if (!scratch)
        return false;
    size_t group_heads = options->n_head / options->n_group;
    size_t sequence = task / all->bundles / options->n_group;
    size_t group = task / all->bundles % options->n_group;
    size_t first = task % all->bundles * BUNDLE_HEADS;
    for (size_t member = first; member < MIN(first + BUNDLE_HEADS, group_heads); member++) {
        ScanHead head = scan_head(call, sequence, group * group_heads + member);
        backward_head(&head, scratch, all->sums + task * all->sums_floats);
    }
    return true;
}

static void add_bundles(const void *context, size_t row)
{
    const ScanBundles *all = context;
    const OpCall *call = all->call;
    const ScanOptions *options = call->node->options;
    size_t dim = options->state_dim, tasks = options->n_group * all->bundles;
    for (size_t i = 0; i < tasks; i++) {
        size_t task = row / call->length * tasks + i;
        const float *sums = all->sums + task * all->sums_floats + row % call->length * 2 * dim;
        size_t offset = (row * options->n_group + i / all->bundles) * dim;
        row_kernels()->add(call->dx[SCAN_B] + offset, sums, 1, dim);
        row_kernels()->add(call->dx[SCAN_C] + offset, sums + dim, 1, dim);
    }
}

static bool scan_backward(const OpCall *call, GError **error)
{
    const ScanOptions *options = call->node->options;
    size_t bundles = divide_up(options->n_head / options->n_group, BUNDLE_HEADS);
    size_t tasks = call->sequences * options->n_group * bundles;
    size_t sums_floats = call->length * 2 * options->state_dim;
    g_autofree float *sums = runtime_floats(tasks * sums_floats, error);
    ScanBundles all = {call, bundles, sums_floats, sums};
    return sums && runtime_spread(call->runtime, tasks, backward_bundle, &all, error) &&
           runtime_each_row(call->runtime, call->rows, add_bundles, &all, error);
}

/* For each token, a state decays, is updated, and is read. */
static uint64_t scan_cost(const Node *node, size_t length G_GNUC_UNUSED)
{
    return 3 * (uint64_t)node->cache.state;
}

const Op OP_SELECTIVE_SCAN = {.forward = scan_forward,
                              .backward = scan_backward,
                              .cost = scan_cost,
                              .backward_reads_x = true};

Node *op_selective_scan(Graph *graph, Node *x, Node *b, Node *c, Node *log_decay,
                        ScanOptions options)
{
    Node node = {&OP_SELECTIVE_SCAN, .inputs = {x, b, c, log_decay}, x->width,
                 .cache.state = x->width * options.state_dim};
    return graph_add(graph, node, &options, sizeof options);
}
