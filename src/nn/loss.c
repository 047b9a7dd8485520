#include "nn/loss.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>

enum { SLAB = 2048 };

/* The scored tokens of one sequence, against one slab. */
typedef struct {
    const Network *network;
    const Runtime *runtime;
    const Activations *hidden;
    size_t unscored;

    Weights slab;
    size_t first_row, sequence, first_token, tokens;
    float *rows;            /* the whole sequence's */
    float *logits, *slopes; /* tokens by the slab's rows; no slopes without a scale or a cap */
} Visit;

typedef bool Visitor(void *context, GError **error);

uint64_t loss_bytes(const Network *network, size_t length)
{
    return sizeof(float) * ((length + SLAB) * network->width + 2 * length * SLAB);
}

static bool visit_slab(Visit *visit, Visitor *visitor, void *context, GError **error)
{
    const Network *network = visit->network;
    if (!weights_read(&visit->slab, network->output, visit->first_row,
                      MIN(SLAB, network->vocabulary - visit->first_row), visit->runtime, error))
        return false;
    for (visit->sequence = 0; visit->sequence < visit->hidden->count; visit->sequence++) {
        visit->first_token = visit->sequence * visit->hidden->length + visit->unscored;
        if (!activations_read(visit->hidden, visit->sequence, 1, visit->rows, error) ||
            !forward_logits(network, &visit->slab, visit->rows + visit->unscored * network->width,
                            visit->tokens, visit->logits, visit->runtime, error) ||
            !visitor(context, error))
            return false;
    }
    return true;
}

/* Reads the output layer once. */
static bool visit_all(Visit *visit, Visitor *visitor, void *context, uint64_t work, GError **error)
{
    const Network *network = visit->network;
    size_t length = visit->hidden->length, slabs = divide_up(network->vocabulary, SLAB);
    g_autofree float *room = runtime_floats(length * (network->width + 2 * SLAB), error);
    if (!room)
        return false;
    visit->tokens = length - visit->unscored;
    visit->rows = room;
    visit->logits = room + length * network->width;
    visit->slopes = forward_bends_logits(network) ? visit->logits + length * SLAB : NULL;
    bool done = true;
    for (size_t i = 0; done && i < slabs; i++) {
        visit->first_row = i * SLAB;
        done = visit_slab(visit, visitor, context, error);
        visit->runtime->progress->done += portion(work, i, i + 1, slabs);
    }
    weights_clear(&visit->slab);
    return done;
}

typedef struct {
    Visit visit;
    Label *labels;
    double *chances; /* one for each of the visit's tokens */
    GRand *chance;
} Drawing;

/* A slab takes over the label as often as its share of the probability so far, so that one sweep
 * draws from the whole vocabulary. */
static void draw_row(const void *context, size_t row)
{
    const Drawing *drawing = context;
    const Visit *visit = &drawing->visit;
    Label *label = &drawing->labels[visit->first_token + row];
    float *shares = visit->logits + row * visit->slab.rows;
    double own = row_kernels()->softmax(shares, visit->slab.rows, 1, 0);
    double before = visit->first_row ? label->log_total : -INFINITY;
    label->log_total = fmax(own, before) + log1p(exp(-fabs(own - before)));
    double left = drawing->chances[row] * exp(label->log_total - own);
    if (!(left < 1))
        return;
    for (size_t i = 0; i < visit->slab.rows && left >= 0; left -= shares[i++])
        if (shares[i] > 0)
            label->token = (uint32_t)(visit->first_row + i);
}

static bool draw(void *context, GError **error)
{
    Drawing *drawing = context;
    for (size_t i = 0; i < drawing->visit.tokens; i++)
        drawing->chances[i] = g_rand_double(drawing->chance);
    return runtime_each_row(drawing->visit.runtime, drawing->visit.tokens, draw_row, drawing,
                            error);
}

Label *loss_draw_labels(const Network *network, const Activations *hidden, size_t unscored,
                        uint64_t work, const Runtime *runtime, GError **error)
{
    size_t count = hidden->count * hidden->length;
    g_autofree Label *labels = g_new0(Label, count);
    g_autofree double *chances = g_new(double, hidden->length);
    g_autoptr(GRand) chance = g_rand_new_with_seed(0);
    Drawing drawing = {{network, runtime, hidden, .unscored = unscored}, labels, chances, chance};
    if (!visit_all(&drawing.visit, draw, &drawing, work, error))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(labels[i].log_total))
            continue;
        status_set(error, STATUS_DAMAGED,
                   "%s: its logits are not finite, so it cannot be calibrated; check that the "
                   "model is sound",
                   network->export->model->path);
        return NULL;
    }
    return g_steal_pointer(&labels);
}

typedef struct {
    Visit visit;
    const Label *labels;
    const GradientObserver *observer;
    Activations *gradients;
} Descent;

static void find_slopes(const Network *network, const float *logits, size_t count, float *slopes)
{
    if (network->logit_cap > 0) {
        row_kernels()->cap_slopes(logits, count, network->logit_cap, slopes);
        row_kernels()->scale(slopes, count, network->logit_scale);
        return;
    }
    for (size_t i = 0; i < count; i++)
        slopes[i] = network->logit_scale;
}

static void share_row(const void *context, size_t row)
{
    const Descent *descent = context;
    const Visit *visit = &descent->visit;
    size_t count = visit->slab.rows;
    float *logits = visit->logits + row * count;
    if (visit->slopes)
        find_slopes(visit->network, logits, count, visit->slopes + row * count);
    row_kernels()->exponentiate(logits, count,
                                (float)descent->labels[visit->first_token + row].log_total);
}

/* From probabilities to the gradients of the slab's outputs. */
static void subtract_labels(const Descent *descent)
{
    const Visit *visit = &descent->visit;
    size_t count = visit->slab.rows;
    for (size_t row = 0; row < visit->tokens; row++) {
        size_t label = descent->labels[visit->first_token + row].token;
        if (label >= visit->first_row && label < visit->first_row + count)
            visit->logits[row * count + label - visit->first_row] -= 1;
    }
    if (visit->slopes)
        row_kernels()->multiply(visit->logits, visit->slopes, visit->tokens * count, visit->logits);
}

static bool descend(void *context, GError **error)
{
    const Descent *descent = context;
    const Visit *visit = &descent->visit;
    const GradientObserver *observer = descent->observer;
    size_t width = visit->network->width, count = visit->slab.rows;
    float *scored = visit->rows + visit->unscored * width;
    Inputs inputs = {NULL, TAP_OUTPUT, scored, visit->tokens, width};
    if (!runtime_each_row(visit->runtime, visit->tokens, share_row, descent, error) ||
        (observer->see_output &&
         !observer->see_output(observer->context, &inputs, visit->first_token, visit->first_row,
                               count, visit->logits, visit->slopes, error)))
        return false;
    subtract_labels(descent);
    return activations_read(descent->gradients, visit->sequence, 1, visit->rows, error) &&
           weights_multiply_back(&visit->slab, visit->logits, count, visit->tokens, scored, true,
                                 visit->runtime, error) &&
           activations_write(descent->gradients, visit->sequence, 1, visit->rows, error);
}

Activations *loss_gradient(const Network *network, const Activations *hidden, const Label *labels,
                           const GradientObserver *observer, uint64_t work, const Runtime *runtime,
                           GError **error)
{
    g_autoptr(Activations) gradients =
        activations_new(hidden->count, hidden->length, hidden->width, runtime, error);
    Descent descent = {
        {network, runtime, hidden, .unscored = observer->unscored}, labels, observer, gradients};
    return gradients && visit_all(&descent.visit, descend, &descent, work, error)
               ? g_steal_pointer(&gradients)
               : NULL;
}
