#include "methods/qat/qat.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Training *training;
    const Runtime *runtime;
    const Block *block;
    TokenBatch *batch; /* of one sequence */
    Tape *tape;
    float *wanted, *gradient;
    Pupil *pupils[MODULE_COUNT];
} Course;

static void course_clear(Course *course)
{
    batch_free(course->batch);
    tape_free(course->tape);
    g_free(course->wanted);
    g_free(course->gradient);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        pupil_free(course->pupils[kind]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Course, course_clear)

static bool course_start(Course *course, GError **error)
{
    const Training *training = course->training;
    Twins *twins = training->twins;
    size_t length = training->entering->length, count = length * twins->network->width;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (training->lattices[kind].type &&
            !(course->pupils[kind] =
                  pupil_new(&training->lattices[kind], &twins->rounded.block.modules[kind],
                            training->row_places[kind], error)))
            return false;
    return (course->batch = batch_new(twins->network, 1, length, length, error)) &&
           (course->tape = tape_new(course->batch, error)) &&
           (course->wanted = runtime_floats(count, error)) &&
           (course->gradient = runtime_floats(count, error));
}

/* Adds the loss of the sequence that the batch's residual holds, and leaves its gradient. An error
 * counts against the size of its token's residual, which the next norm divides by. */
static bool score(Course *course, size_t sequence, double *loss, GError **error)
{
    const Training *training = course->training;
    const RowKernels *kernels = row_kernels();
    size_t width = course->batch->network->width, length = course->batch->length;
    if (!streams_read(training->twins->original.streams, sequence, 1, course->wanted, error))
        return false;
    float *misses = course->batch->residual;
    kernels->add(misses, course->wanted, -1, length * width);
    Matmul weighing = {.rows = length,
                       .depth = width,
                       .columns = width,
                       .left = {misses, width, false},
                       .right = {training->outputs ? training->outputs->sums : NULL, width, true},
                       .result = course->gradient,
                       .stride = width};
    if (!training->outputs)
        memcpy(course->gradient, misses, length * width * sizeof *misses);
    else if (!matmul(course->runtime, &weighing, error))
        return false;
    for (size_t at = 0; at < length * width; at += width) {
        float size = kernels->dot(course->wanted + at, course->wanted + at, width);
        kernels->scale(course->gradient + at, width, 1 / (size + course->batch->network->epsilon));
        *loss += (double)kernels->dot(course->gradient + at, misses + at, width);
    }
    return true;
}

static bool see(void *context, const Gradients *gradients, GError **error)
{
    const Course *course = context;
    Pupil *pupil = course->pupils[gradients->kind];
    return !pupil || pupil_see(pupil, gradients, course->runtime, error);
}

static bool enter(const Course *course, size_t sequence, GError **error)
{
    const Twins *twins = course->training->twins;
    return streams_read(course->training->entering, sequence, 1, course->batch->residual, error) &&
           carried_read(twins->rounded.streams, twins->network, course->block->index, sequence, 1,
                        &course->batch->carried, error);
}

static bool learn(Course *course, size_t sequence, float pace, GError **error)
{
    GradientObserver observer = {.see = see, .context = course};
    double loss = 0;
    if (!enter(course, sequence, error) ||
        !block_record(course->block, course->batch, course->tape, course->runtime, error) ||
        !score(course, sequence, &loss, error))
        return false;
    /* Such a step would leave numbers that no type can hold. */
    if (!isfinite(loss))
        return true;
    if (!block_backward(course->block, course->batch, course->tape, course->gradient, &observer,
                        course->runtime, error))
        return false;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (course->pupils[kind] && !pupil_step(course->pupils[kind], pace, course->runtime, error))
            return false;
    return true;
}

static bool pass(Course *course, size_t sequence, GError **error)
{
    return enter(course, sequence, error) &&
           block_apply(course->block, course->batch, NULL, TAP_NONE, course->runtime, error);
}

static bool examine(Course *course, bool *improved, GError **error)
{
    const Twins *twins = course->training->twins;
    double before = 0, after = 0;
    for (size_t i = twins->counted; i < twins->rounded.streams->count; i++)
        if (!streams_read(twins->rounded.streams, i, 1, course->batch->residual, error) ||
            !score(course, i, &before, error) || !pass(course, i, error) ||
            !score(course, i, &after, error))
            return false;
    *improved = after < before;
    return true;
}

bool training_run(const Training *training, bool *kept, GError **error)
{
    Twins *twins = training->twins;
    g_auto(Course) course = {training, twins->runtime, .block = &twins->rounded.block};
    if (!course_start(&course, error))
        return false;
    size_t steps = training->steps;
    for (size_t step = 0; step < steps; step++) {
        if (!learn(&course, step % twins->counted, 1 - (float)step / (float)steps, error))
            return false;
        twins->runtime->progress->done += portion(training->work, step, step + 1, steps);
    }
    if (!examine(&course, kept, error))
        return false;
    for (ModuleKind kind = 0; !*kept && kind < MODULE_COUNT; kind++)
        if (course.pupils[kind])
            pupil_forget(course.pupils[kind]);
    for (size_t i = 0; *kept && i < twins->rounded.streams->count; i++)
        if (!pass(&course, i, error) ||
            !batch_write(course.batch, twins->rounded.streams, course.block->index, i, error))
            return false;
    return true;
}
