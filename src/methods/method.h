/* The table of methods: what each does with calibration before the encoders write the weights. */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

struct Method {
    const char *name;
    const char *summary; /* follows "Method: " in the report of one that has `run` */

    /* What it serves. */
    bool makes_imatrix; /* for the encoders to weight their errors by */
    bool folds_scales;  /* moves scales between tensors, so the format must allow AWQ */
    bool chooses_codes; /* by GPTQ, so every type must be one that a QuantizedMatrix holds */
    size_t min_samples;
    const char *experts_caveat; /* NULL, or what it leaves undone in a mixture of experts */

    /* Variants of GPTQ. */
    bool guided; /* by the model's gradients */
    bool trains; /* each block afterwards */

    /* The rest is NULL or 0 for a method that changes no tensor. */

    unsigned hidden_states; /* that its checkpoints hold */
    /* Stacks views on the refinement's tensors or gives them codes, and reserves their room in its
     * store. It reads no weights. The result is the `state` below. */
    void *(*prepare)(Refinement *refinement);
    GDestroyNotify free_state;
    /* Adds what `run` costs, and returns how many times that adds block_weights to the progress. */
    unsigned (*add_cost)(const void *state, const Calibration *calibration, Forecast *forecast);
    /* Fills the store. */
    bool (*run)(void *state, const Calibration *calibration, GPtrArray *warnings, GError **error);
};

extern const Method method_rtn, method_best;

/* NULL for any other name, such as auto. */
const Method *method_named(const char *name);

/* Whether the method runs the model on calibration data. */
static inline bool method_calibrates(const Method *method)
{
    return method->makes_imatrix || method->run;
}

/* The sequences of the model's own text that --effort adds to calibration's. */
static inline size_t method_generated_samples(const Method *method, unsigned effort, size_t samples)
{
    return method->chooses_codes && !method->trains ? samples * (effort - 1) : 0;
}

/* What refine would cost. Of the calibration's sequences it needs only the count and length. */
bool refine_forecast(const MethodTarget *target, const Calibration *calibration, Forecast *forecast,
                     GError **error);

/* Runs the target's method, and finds any static scales of activations, unless the cache has the
 * result. The model's files are on this machine. `recipe` is text that is the same for two targets
 * only if each type gives a tensor the same values. */
Refinement *refine(const MethodTarget *target, const char *recipe, CalibrationRequest request,
                   GPtrArray *warnings, GError **error);
