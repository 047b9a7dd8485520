/* Placeholder. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stdlib.h>
#include "codec/grouped/grouped.h"
#include "codec/grouped/survey.h"
#include "codec/grouped/bit_stream.h"
void grouped_encode(const Coding *coding, const float *weights, Coded *coded) { abort(); }
void grouped_decode(const Coding *coding, const Coded *coded, float *weights) { abort(); }
SurveyNeed survey_need(const Coding *coding) { return SURVEY_NONE; }
Survey *survey_new(const Coding *coding) { abort(); }
void survey_free(Survey *survey) { abort(); }
void survey_add(Survey *survey, const float *weights, size_t count) { abort(); }
bool survey_finish(Survey *survey, Shared *shared) { abort(); }
void bit_stream_pack(const uint8_t *codes, size_t count, unsigned bits, uint8_t *bytes) { abort(); }
void bit_stream_unpack(const uint8_t *bytes, size_t count, unsigned bits, uint8_t *codes) { abort(); }
const float *coding_levels(Levels levels) { abort(); }
const float *coding_scale_levels(void) { abort(); }
