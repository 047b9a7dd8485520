#include "calib/sensitivity/expert_fisher.h"

#include "model/experts.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

#include <string.h>

enum { STACKS = MODULE_EXPERT_DOWN - MODULE_EXPERT_GATE + 1, STACK_ROWS = 512, FEWEST_ROWS = 4 };

typedef struct {
    ExpertFisher *study;
    const ExpertGradients *seen;
} ExpertFisherTask;

static bool start_sample(FisherDiagonal *sample, const Weights *stack, size_t expert,
                         size_t experts, GError **error)
{
    g_autofree View *view = view_new_expert(stack->stack, expert);
    if (!fisher_sample(sample, view, NULL, MAX(STACK_ROWS / experts, FEWEST_ROWS), error))
        return false;
    sample->tensor = stack->tensor;
    sample->expert = expert;
    sample->importance = g_new0(float, stack->columns);
    return true;
}

/* As for any matrix, a whole sequence's gradient is squared. */
static bool add_expert(void *context, size_t expert, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const ExpertFisherTask *sighting = context;
    const ExpertGradients *seen = sighting->seen;
    const Mixture *mixture = seen->mixture;
    const Weights *stack = &seen->block->modules[seen->kind];
    ExpertFisher *study = sighting->study;
    size_t columns = stack->columns,
           place = (seen->kind - MODULE_EXPERT_GATE) * study->experts + expert;
    FisherDiagonal *sample = &study->samples[place];
    if (!sample->tensor && !start_sample(sample, stack, expert, study->experts, error))
        return false;
    g_autofree float *sums = g_new(float, sample->count *columns);
    for (size_t visit = mixture->starts[expert]; visit < mixture->starts[expert + 1];) {
        memset(sums, 0, sample->count * columns * sizeof *sums);
        for (size_t end = mixture_run_end(mixture, expert, visit); visit < end; visit++) {
            const float *inputs = seen->inputs + visit * columns;
            for (size_t i = 0; i < sample->count; i++)
                row_kernels()->add(sums + i * columns, inputs,
                                   seen->gradients[visit * stack->rows + sample->rows[i]], columns);
            row_kernels()->add_squares(sample->importance, inputs, columns);
            study->visits[place]++;
        }
        row_kernels()->add_squares(sample->prices, sums, sample->count * columns);
    }
    return true;
}

bool expert_fisher_add(ExpertFisher *study, const ExpertGradients *seen, const Runtime *runtime,
                       GError **error)
{
    size_t experts = seen->block->network->experts;
    if (!study->samples)
        *study = (ExpertFisher){experts, g_new0(FisherDiagonal, STACKS * experts),
                                g_new0(uint64_t, STACKS * experts)};
    return runtime_spread(runtime, experts, add_expert, &(ExpertFisherTask){study, seen}, error);
}

size_t expert_fisher_finish(ExpertFisher *study, const Sequences *sequences)
{
    float tokens = (float)(sequences->count * sequences->length);
    for (size_t i = 0; i < STACKS * study->experts; i++) {
        FisherDiagonal *sample = &study->samples[i];
        float visits = (float)study->visits[i];
        for (size_t k = 0; k < sample->columns; k++)
            sample->importance[k] = tokens * (visits > 0 ? sample->importance[k] / visits : 1);
    }
    return STACKS * study->experts;
}

void expert_fisher_clear(ExpertFisher *study)
{
    for (size_t i = 0; i < STACKS * study->experts; i++)
        fisher_clear(&study->samples[i]);
    g_free(study->samples);
    g_free(study->visits);
    *study = (ExpertFisher){0};
}
