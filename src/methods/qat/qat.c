#include "methods/qat/qat.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

typedef struct {
    const QatBlock *training;
    const Runtime *runtime;
    const Block *block;
    TokenBatch *batch; /* of one sequence */
    Tape *tape;
    float *wanted, *gradient;
    QatParams *matrices[MODULE_COUNT];
} QatTrainer;

static void course_clear(QatTrainer *trainer)
{
    batch_free(trainer->batch);
    tape_free(trainer->tape);
    g_free(trainer->wanted);
    g_free(trainer->gradient);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        qat_params_free(trainer->matrices[kind]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QatTrainer, course_clear)

static bool course_start(QatTrainer *trainer, GError **error)
{
    const QatBlock *training = trainer->training;
    TeacherStudent *models = training->models;
    size_t length = training->entering->length, count = length * models->network->width;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (training->lattices[kind].type &&
            !(trainer->matrices[kind] =
                  qat_params_new(&training->lattices[kind], &models->rounded.block.modules[kind],
                                 training->row_places[kind], error)))
            return false;
    return (trainer->batch = batch_new(models->network, 1, length, length, error)) &&
           (trainer->tape = tape_new(trainer->batch, error)) &&
           (trainer->wanted = runtime_floats(count, error)) &&
           (trainer->gradient = runtime_floats(count, error));
}

/* Adds the loss of the sequence that the batch's residual holds, and leaves its gradient. An error
 * counts against the size of its token's residual, which the next norm divides by. */
static bool score(QatTrainer *trainer, size_t sequence, double *loss, GError **error)
{
    const QatBlock *training = trainer->training;
    const RowKernels *kernels = row_kernels();
    size_t width = trainer->batch->network->width, length = trainer->batch->length;
    if (!activations_read(training->models->teacher.streams, sequence, 1, trainer->wanted, error))
        return false;
    float *errors = trainer->batch->residual;
    kernels->add(errors, trainer->wanted, -1, length * width);
    Matmul weighing = {.rows = length,
                       .depth = width,
                       .columns = width,
                       .left = {errors, width, false},
                       .right = {training->outputs ? training->outputs->sums : NULL, width, true},
                       .result = trainer->gradient,
                       .stride = width};
    if (!training->outputs)
        memcpy(trainer->gradient, errors, length * width * sizeof *errors);
    else if (!matmul(trainer->runtime, &weighing, error))
        return false;
    for (size_t at = 0; at < length * width; at += width) {
        float size = kernels->dot(trainer->wanted + at, trainer->wanted + at, width);
        kernels->scale(trainer->gradient + at, width,
                       1 / (size + trainer->batch->network->epsilon));
        *loss += (double)kernels->dot(trainer->gradient + at, errors + at, width);
    }
    return true;
}

static bool see(void *context, const Gradients *gradients, GError **error)
{
    const QatTrainer *trainer = context;
    QatParams *params = trainer->matrices[gradients->kind];
    return !params || qat_params_see(params, gradients, trainer->runtime, error);
}

static bool enter(const QatTrainer *trainer, size_t sequence, GError **error)
{
    const TeacherStudent *models = trainer->training->models;
    return activations_read(trainer->training->entering, sequence, 1, trainer->batch->residual,
                            error) &&
           carried_read(models->rounded.streams, models->network, trainer->block->index, sequence,
                        1, &trainer->batch->carried, error);
}

static bool learn(QatTrainer *trainer, size_t sequence, float pace, GError **error)
{
    GradientObserver observer = {.see = see, .context = trainer};
    double loss = 0;
    if (!enter(trainer, sequence, error) ||
        !block_record(trainer->block, trainer->batch, trainer->tape, trainer->runtime, error) ||
        !score(trainer, sequence, &loss, error))
        return false;
    /* Such a step would leave numbers that no type can hold. */
    if (!isfinite(loss))
        return true;
    if (!block_backward(trainer->block, trainer->batch, trainer->tape, trainer->gradient, &observer,
                        trainer->runtime, error))
        return false;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (trainer->matrices[kind] &&
            !qat_params_step(trainer->matrices[kind], pace, trainer->runtime, error))
            return false;
    return true;
}

static bool pass(QatTrainer *trainer, size_t sequence, GError **error)
{
    return enter(trainer, sequence, error) &&
           block_apply(trainer->block, trainer->batch, NULL, TAP_NONE, trainer->runtime, error);
}

static bool examine(QatTrainer *trainer, bool *improved, GError **error)
{
    const TeacherStudent *models = trainer->training->models;
    double before = 0, after = 0;
    for (size_t i = models->counted; i < models->rounded.streams->count; i++)
        if (!activations_read(models->rounded.streams, i, 1, trainer->batch->residual, error) ||
            !score(trainer, i, &before, error) || !pass(trainer, i, error) ||
            !score(trainer, i, &after, error))
            return false;
    *improved = after < before;
    return true;
}

bool qat_train_block(const QatBlock *training, bool *kept, GError **error)
{
    TeacherStudent *models = training->models;
    g_auto(QatTrainer) trainer = {training, models->runtime, .block = &models->rounded.block};
    if (!course_start(&trainer, error))
        return false;
    size_t steps = training->steps;
    for (size_t step = 0; step < steps; step++) {
        if (!learn(&trainer, step % models->counted, 1 - (float)step / (float)steps, error))
            return false;
        models->runtime->progress->done += portion(training->work, step, step + 1, steps);
    }
    if (!examine(&trainer, kept, error))
        return false;
    for (ModuleKind kind = 0; !*kept && kind < MODULE_COUNT; kind++)
        if (trainer.matrices[kind])
            qat_params_forget(trainer.matrices[kind]);
    for (size_t i = 0; *kept && i < models->rounded.streams->count; i++)
        if (!pass(&trainer, i, error) ||
            !batch_write(trainer.batch, models->rounded.streams, trainer.block->index, i, error))
            return false;
    return true;
}
