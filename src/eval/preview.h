/* Measures the weights' errors in the background, with the encoders that write the file.
 *
 * One thread owns a preview. It puts its requests in queues, one for each priority, and collects
 * the results when it is woken. An estimate comes from a sample of a tensor's rows, and an exact
 * measurement from all its slices. Replacing a queue drops its requests within one slice of work;
 * an exact measurement that was half done resumes if it is requested again. */
#pragma once

#include "encode/row_sample.h"
#include "eval/measurements.h"

/* The most urgent comes first. */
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
 * so that its first results already stand for the whole. */
GArray *measure_requests_spread(const TypeSlotSet *slots, size_t tensor_count);

typedef struct Preview Preview;

/* Takes the encoder; `recipe` is measurements_open's. A worker writes a byte to `wake_descriptor`
 * when there is something new to collect. */
Preview *preview_new(Encoder *encoder, const char *recipe, unsigned threads, int wake_descriptor,
                     GError **error);
void preview_free(Preview *preview);

/* Replaces a priority's queue with an array of MeasureRequest, or with nothing. The array is
 * shared, so it must not change afterwards. */
void preview_request(Preview *preview, Priority priority, GArray *requests);
void preview_pause(Preview *preview, bool paused);

/* Takes in what the workers have found; false if there was nothing. */
bool preview_collect(Preview *preview);

const ErrorMeasurement *preview_measurement(const Preview *preview, size_t tensor, TypeSlot slot);
/* By slot, then by tensor. The second is weighted by the importance matrix, if there is one. */
const NmseEstimate *const *preview_estimates(const Preview *preview);
const NmseEstimate *const *preview_weighted_estimates(const Preview *preview);
/* Whether the model was on the hub when the preview began. It then makes estimates only, from small
 * samples. */
bool preview_is_remote(const Preview *preview);
/* The network's latest failure while that lasts, or NULL. The preview tries again by itself. */
const char *preview_outage(const Preview *preview);
/* Whether some tensor has no estimate, because that would take too much downloading. */
bool preview_has_gaps(const Preview *preview);

/* Why a tensor cannot be measured in a type, and its histograms; NULL where there is none yet. */
const char *preview_failure(const Preview *preview, size_t tensor, TypeSlot slot);
const Histograms *preview_histograms(const Preview *preview, size_t tensor, TypeSlot slot);
