#include "methods/qat/qat.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

typedef struct {
    const QatBlock *training;
    const Block *block;
    HiddenState before; /* the student's, but with the residual that entered the block */
    Pass *pass;         /* of one sequence */
    GHashTable *params; /* QatParams, by node */
    float *wanted;      /* y */
    float *gradient;
} QatTrainer;

static void trainer_clear(QatTrainer *trainer)
{
    g_free(trainer->before.slots);
    pass_free(trainer->pass);
    g_hash_table_unref(trainer->params);
    g_free(trainer->wanted);
    g_free(trainer->gradient);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QatTrainer, trainer_clear)

/* Adds a sequence's loss, and leaves half its gradient in the trainer. It spoils `outputs`. */
static bool add_loss(QatTrainer *trainer, size_t sequence, float *outputs, double *loss,
                     GError **error)
{
    const QatBlock *training = trainer->training;
    const RowKernels *kernels = row_kernels();
    const Pass *pass = trainer->pass;
    size_t width = network_residual_width(pass->network), count = pass->length * width;
    if (!activations_read(hidden_state_residual(training->models->teacher.state), sequence, 1,
                          trainer->wanted, error))
        return false;
    float *errors = outputs;
    kernels->add(errors, trainer->wanted, -1, count);
    if (training->outputs) {
        Weights covariance = {.rows = width, .columns = width, .values = training->outputs->sums};
        if (!weights_multiply(&covariance, errors, pass->length, trainer->gradient, pass->runtime,
                              error))
            return false;
    } else {
        memcpy(trainer->gradient, errors, count * sizeof *errors);
    }
    for (size_t at = 0; at < count; at += width) {
        float size = kernels->dot(trainer->wanted + at, trainer->wanted + at, width);
        kernels->scale(trainer->gradient + at, width, 1 / (size + pass->network->norm_epsilon));
        *loss += (double)kernels->dot(trainer->gradient + at, errors + at, width);
    }
    return true;
}

/* Takes a sequence through the block, and returns ŷ. */
static float *run_sequence(QatTrainer *trainer, size_t sequence, GError **error)
{
    const Graph *graph = trainer->block->graph;
    bool done = pass_load(trainer->pass, trainer->block, &trainer->before, sequence, 1, 0, error) &&
                pass_run(trainer->pass, graph->node_count, NULL, error);
    return done ? pass_values(trainer->pass, graph->output) : NULL;
}

static bool see_linear(void *context, const OutputGradients *seen, GError **error)
{
    const QatTrainer *trainer = context;
    QatParams *params = g_hash_table_lookup(trainer->params, seen->node);
    return !params || qat_params_add_gradient(params, seen, trainer->pass->runtime, error);
}

static QatParams *params_at(const QatTrainer *trainer, guint index)
{
    const GArray *linears = trainer->training->linears;
    return g_hash_table_lookup(trainer->params,
                               g_array_index(linears, QuantizedLinear, index).node);
}

static bool take_step(QatTrainer *trainer, size_t sequence, float lr_scale, GError **error)
{
    Pass *pass = trainer->pass;
    double loss = 0;
    float *outputs = run_sequence(trainer, sequence, error);
    if (!outputs || !add_loss(trainer, sequence, outputs, &loss, error))
        return false;
    /* Such a step would leave numbers that no type can hold. */
    if (!isfinite(loss))
        return true;
    memcpy(pass_gradients(pass, trainer->block->graph->output), trainer->gradient,
           pass->length * network_residual_width(pass->network) * sizeof(float));
    if (!pass_backward(pass, NULL, &(GradientObserver){see_linear, .context = trainer}, error))
        return false;
    for (guint i = 0; i < trainer->training->linears->len; i++)
        if (!qat_params_step(params_at(trainer, i), lr_scale, pass->runtime, error))
            return false;
    return true;
}

/* The student's hidden state still holds the untrained block's outputs. */
static bool judge(QatTrainer *trainer, bool *improved, GError **error)
{
    const TeacherStudent *models = trainer->training->models;
    const Activations *untrained = hidden_state_residual(models->student.state);
    g_autofree float *earlier = g_new(float, untrained->length * untrained->width);
    double before = 0, after = 0;
    for (size_t i = models->n_train; i < untrained->count; i++) {
        float *outputs = run_sequence(trainer, i, error);
        if (!outputs || !add_loss(trainer, i, outputs, &after, error) ||
            !activations_read(untrained, i, 1, earlier, error) ||
            !add_loss(trainer, i, earlier, &before, error))
            return false;
    }
    *improved = after < before;
    return true;
}

bool qat_train_block(const QatBlock *training, bool *improved, GError **error)
{
    ModelRun *student = &training->models->student;
    const Network *network = student->state->network;
    const Runtime *runtime = student->pass->runtime;
    size_t length = student->state->length;
    g_auto(QatTrainer) trainer = {
        training,
        &student->block,
        *student->state,
        pass_new(network, PASS_BACKWARD, 1, length, runtime, error),
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)qat_params_free),
        g_new(float, length *network_residual_width(network)),
        g_new(float, length *network_residual_width(network))};
    trainer.before.slots =
        g_memdup2(student->state->slots, network->slot_count * sizeof(Activations *));
    trainer.before.slots[SLOT_RESIDUAL] = training->entering;
    if (!trainer.pass)
        return false;
    for (guint i = 0; i < training->linears->len; i++) {
        QuantizedLinear *linear = &g_array_index(training->linears, QuantizedLinear, i);
        QatParams *params =
            qat_params_new(linear, block_weights(trainer.block, linear->node), error);
        if (!params)
            return false;
        g_hash_table_insert(trainer.params, (void *)linear->node, params);
    }

    for (size_t step = 0; step < training->steps; step++) {
        float lr_scale = 1 - (float)step / (float)training->steps;
        if (!take_step(&trainer, step % training->models->n_train, lr_scale, error))
            return false;
        runtime->progress->done += portion(training->work, step, step + 1, training->steps);
    }
    if (!judge(&trainer, improved, error))
        return false;
    for (guint i = 0; !*improved && i < training->linears->len; i++)
        qat_params_restore(params_at(&trainer, i));
    for (size_t i = 0; *improved && i < student->state->count; i++)
        if (!run_sequence(&trainer, i, error) || !pass_store(trainer.pass, student->state, error))
            return false;
    return true;
}
