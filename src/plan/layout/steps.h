/* The steps of layout_new, in their order. */
#pragma once

#include "plan/layout/layout.h"

#define DEFAULT_SPLIT_SIZE "5GB"

#define WHY_FORBIDDEN "llama.cpp aborts on a tied embedding in NVFP4"
/* Whether WHY_FORBIDDEN applies. The drop-in writes what llama-quantize would, even so. */
bool layout_forbids(const Layout *layout, size_t tensor, const Type *type);

/* Comes first, since --fit counts the projector. */
bool lay_out_projector(Layout *layout, GError **error);
/* Decides whether the method auto could make an importance matrix, which presets ask about. */
void choose_auto_method(Layout *layout);
/* Gives each tensor its type by the preset, the rules and the exclusions. */
bool choose_types(Layout *layout, GError **error);
/* Decides which costs the layout wants, and takes `costs` if they serve. */
void choose_costs(Layout *layout, const Costs *costs);
bool choose_by_budget(Layout *layout, GError **error);
void choose_by_ratio(Layout *layout, const NmseEstimate *const *errors);

/* What mxfp4 and nvfp4 mix with: FP8, as in their engines' own recipes; or int8 under GPTQ, which
 * does not serve FP8. */
const Type *layout_e2m1_partner(const Layout *layout);
/* Decides whether the job calibrates, and what for. */
bool check_method(Layout *layout, GError **error);
/* Refuses to stream a plan that goes over the weights more than once. */
bool check_stream(const Layout *layout, GError **error);

/* Gives the shards their tensors; and refuses a count other than the stated one. */
bool cut_into_shards(Layout *layout, GError **error);
bool check_shards(const Layout *layout, GError **error);
/* For a container that describes the model. */
bool build_metadata(Layout *layout, GError **error);
/* Refuses a ready importance matrix that is another model's, and warns of what it leaves out. */
bool check_imatrix(Layout *layout, GError **error);
void size_shards(Layout *layout);
/* Takes from the layout's engines those that would refuse its schemes, and warns of them. */
void check_engine_limits(Layout *layout);

/* Warns of stated options that have no effect, or not the one asked for. */
void warn_of_options(Layout *layout);
void warn_of_outcome(Layout *layout);

/* What the steps share. */

static inline bool layout_holds_one_width(const Layout *layout)
{
    return layout->target.format->one_width || layout->catalog->export->one_width;
}

/* What the files would come to if the tensors had those types. */
bool layout_bytes_with(const Layout *layout, const Type *const *types, uint64_t *bytes,
                       GError **error);

/* The source's type where the format can hold it, and else a float that loses little or nothing. */
const Type *choose_kept_type(const Layout *layout, size_t tensor);
/* The type itself if it fits the tensor, or else its substitute. */
const Type *choose_fitting_type(const Layout *layout, size_t tensor, const Type *type);
/* What --samples is when unstated. */
size_t layout_default_samples(const Layout *layout);
/* What --mix-priority is when unstated, ended by NULL. */
const char *const *choose_default_priority(const Layout *layout);
/* Where a value was stated, to begin a message with, as a new string. */
char *choose_citation(OptionId option, const PlanValue *value);
