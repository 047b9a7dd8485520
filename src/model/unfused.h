/* A model's fused experts as numbered ones, which is how most readers take them quantized.
 * data/fused_experts.json has the names. */
#pragma once

#include "model/model.h"

typedef struct {
    const char *name;
    const char *stored_name; /* the source's; for an expert that was fused, `name` */
    const View *view;
} UnfusedTensor;

/* Whether the format's readers want the model's experts so, if they are fused. */
bool unfused_suits(const Model *model, const Format *format);
/* Whether transformers cannot load the model because its experts are not fused. */
bool unfused_loses_transformers(const Model *model);

/* A new array of UnfusedTensor, for all of the model, in natural order. With `split` false they are
 * as they are. What they point to is added to `owned`, to be freed with g_free. */
GArray *unfused_tensors(const Model *model, bool split, GPtrArray *owned);

/* NULL, or the names that a stack's experts get. A half's `name` ends in ".gate" or ".up". */
const char *const *unfused_names(const Model *model, const char *name, uint64_t experts,
                                 GPtrArray *owned);
