/* Measures errors in the background, with the encoders that write the file.
 *
 * One thread owns a preview. It says what it wishes to know, in lanes of falling urgency, and
 * collects the answers when it is woken. Replacing a lane drops its stale wishes within a slice of
 * work; an exact figure that was half done goes on from there if it is wished for again. */
#pragma once

#include "encode/row_sample.h"
#include "eval/measurements.h"

typedef enum {
    PRIORITY_HISTOGRAMS,
    PRIORITY_IN_VIEW, /* estimates, like the next three */
    PRIORITY_NEARBY,
    PRIORITY_CHOICES,
    PRIORITY_PLAN,
    PRIORITY_IN_VIEW_EXACT,
    PRIORITY_PLAN_EXACT,
    PRIORITY_COUNT
} Priority;

/* A new array of MeasureRequest, from a set of slots for each tensor. It strides through the model,
 * so that its first answers already stand for the whole. */
GArray *measure_requests_spread(const TypeSlotSet *slots, size_t tensor_count);

typedef struct Preview Preview;

/* Takes the encoder; `recipe` is measurements_open's. A worker writes a byte to `wake_descriptor`
 * when there is something new to collect. */
Preview *preview_new(Encoder *encoder, const char *recipe, unsigned threads, int wake_descriptor,
                     GError **error);
void preview_free(Preview *preview);

/* Replaces a lane with an array of MeasureRequest, or with nothing. The array is shared, so it must
 * not change afterwards. */
void preview_request(Preview *preview, Priority priority, GArray *requests);
void preview_pause(Preview *preview, bool paused);

/* Takes in what the workers have found; false if there was nothing. */
bool preview_collect(Preview *preview);

const ErrorMeasurement *preview_measurement(const Preview *preview, size_t tensor, TypeSlot slot);
/* By slot, then by tensor. */
const NmseEstimate *const *preview_estimates(const Preview *preview);
const NmseEstimate *const *preview_weighted_estimates(const Preview *preview);
/* Whether it began on a model on the hub. It then makes estimates only, from small samples. */
bool preview_is_remote(const Preview *preview);
/* Why the network fails it just now, or NULL. It tries again by itself. */
const char *preview_outage(const Preview *preview);
/* Whether some tensor has no estimate, because that would take too much downloading. */
bool preview_has_gaps(const Preview *preview);

/* Each is NULL where there is none, or none yet. */
const char *preview_failure(const Preview *preview, size_t tensor, TypeSlot slot);
const Histograms *preview_histograms(const Preview *preview, size_t tensor, TypeSlot slot);
