#include "methods/gptq/schedule.h"

#include "base/integers.h"
#include "methods/gptq/gradient_stats.h"
#include "methods/qat/qat.h"

enum {
    EPOCHS = 2,
    HELD_OUT_SHARE = 8,
    EMBEDDING_SEQUENCES = 8,
    TWIN_PASSES = TAP_DOWN - TAP_QKV + 1 /* the progress counts one for each of these taps */
};

/* Factors and feedback, in the operations of a product: for each element of a covariance, times its
 * columns and its matrices' rows. They are in float32. */
#define FACTOR_OPERATIONS 1.0
#define ROUNDING_OPERATIONS 10.0

size_t gptq_own_samples(const Layout *layout, size_t samples)
{
    bool reads_more = layout->feedback == FEEDBACK_GPTQ || layout->feedback == FEEDBACK_BEST;
    return reads_more ? samples * (plan_effort(layout->plan) - 1) : 0;
}

static bool rounds_tied_embedding(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout->catalog->tensors[i].tied && type_is_quantized(layout->tensors[i].type))
            return true;
    return false;
}

GptqSchedule gptq_schedule(const Layout *layout, const Calibration *calibration)
{
    size_t count = calibration->sequences->count;
    GptqSchedule schedule = {.guided = gptq_is_guided(layout), .counted = count};
    if (layout->feedback == FEEDBACK_QAT) {
        schedule.counted -= MAX(count / HELD_OUT_SHARE, 1);
        schedule.steps = schedule.counted * EPOCHS * plan_effort(layout->plan);
        schedule.training_passes = (unsigned)divide_up(STEP_PASSES * schedule.steps, count) + 1;
    }
    if (!schedule.guided && rounds_tied_embedding(layout))
        schedule.probed = MIN(count, EMBEDDING_SEQUENCES);
    return schedule;
}

static void add_streams(const Calibration *calibration, size_t width, Forecast *forecast)
{
    size_t count = calibration->sequences->count, length = calibration->sequences->length;
    size_t resident = activations_resident(count, length, width, &calibration->runtime);
    forecast->memory += resident * length * width * sizeof(float);
    forecast->disk += (count - resident) * length * width * sizeof(float);
}

/* Beyond the two forward passes. */
static void add_taps(const Calibration *calibration, Forecast *forecast)
{
    const Network *network = calibration->network;
    double tokens = (double)(calibration->sequences->count * calibration->sequences->length);
    double width = (double)network->width;
    uint64_t widest = 0;
    for (Tap tap = TAP_QKV; tap <= network_last_tap(network); tap++) {
        size_t most = 0;
        for (size_t block = 0; block < network->block_count; block++) {
            double columns = (double)tap_columns(network, block, tap);
            most = MAX(most, tap_columns(network, block, tap));
            forecast->operations +=
                columns * (tokens * (HESSIAN_OPERATIONS * columns + 2 * width) +
                           columns * (FACTOR_OPERATIONS * columns + ROUNDING_OPERATIONS * width));
        }
        if (tap_ends_stage(tap))
            add_streams(calibration, most, forecast);
        widest = MAX(widest, most);
    }
    forecast->memory += sizeof(float) * widest * (2 * widest + 4 * network->width);
}

static void add_experts(const Calibration *calibration, Forecast *forecast)
{
    const Network *network = calibration->network;
    double visits = (double)(calibration->sequences->count * calibration->sequences->length *
                             network->experts_used);
    double width = (double)network->width, inner = (double)network->expert_width;
    double squares = width * width + inner * inner;
    double each = FACTOR_OPERATIONS * (width * width * width + inner * inner * inner) +
                  ROUNDING_OPERATIONS * width * inner * (2 * width + inner);
    forecast->operations += (double)network->block_count *
                            (visits * (HESSIAN_OPERATIONS * squares + 4 * width * inner) +
                             (double)network->experts * each);
    forecast->memory +=
        sizeof(float) * network->expert_width * (2 * network->expert_width + 4 * network->width);
    add_streams(calibration, network->width, forecast);
}

unsigned gptq_add_cost(const Layout *layout, const Calibration *calibration, Forecast *forecast)
{
    const Network *network = calibration->network;
    GptqSchedule schedule = gptq_schedule(layout, calibration);
    Forecast pass = calibration_forecast(calibration);
    forecast->operations += pass.operations * (2 + schedule.training_passes);
    forecast->memory += pass.memory;
    forecast->disk += pass.disk;
    add_taps(calibration, forecast);
    if (network->experts)
        add_experts(calibration, forecast);
    if (schedule.steps) {
        forecast->memory += QAT_PARAMS_BYTES * network->block_weights / network->block_count;
        add_streams(calibration, network->width, forecast);
    }
    if (schedule.guided) {
        Sequences room;
        Calibration brief = calibration_truncated(calibration, schedule.counted, &room);
        gradient_stats_add_cost(&brief, forecast);
    }
    return TWIN_PASSES + schedule.training_passes + (schedule.probed > 0) +
           (schedule.guided ? BACKWARD_PASSES : 0);
}
