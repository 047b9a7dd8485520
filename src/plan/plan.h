/* What the user asked for: a value, a list or nothing for each option, and where each came from. */
#pragma once

#include "methods/method.h"
#include "plan/options/options.h"
#include "plan/select/preset.h"

#define ORIGIN_FLAG "command line"
#define ORIGIN_PLANNER "planner"

typedef struct {
    char *text;   /* in its standard spelling */
    char *origin; /* one of the above, or FILE:LINE:COLUMN */
} PlanValue;

typedef struct {
    GPtrArray *values[OPTION_COUNT]; /* of PlanValue */
    bool is_drop_in;                 /* the result has llama-quantize's tensors, and no others */
    bool is_from_file;               /* it began as a manifest, or another tool's configuration */
} Plan;

Plan *plan_new(void);
Plan *plan_copy(const Plan *plan);
void plan_free(Plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plan, plan_free)

/* Origins do not count. */
bool plan_equal(const Plan *a, const Plan *b);

/* Checks a value as someone typed it, then puts it. Types after a comma go to OPTION_ALSO_TYPE. */
bool plan_set(Plan *plan, OptionId option, const char *text, const char *origin,
              GPtrArray *warnings, GError **error);
/* Replaces the option's value, or adds to its list. The text is in its standard spelling. */
void plan_put(Plan *plan, OptionId option, const char *text, const char *origin);
/* Replaces one value in its place, or adds it if `index` is past the end. NULL text removes it. */
void plan_replace(Plan *plan, OptionId option, size_t index, const char *text, const char *origin);
void plan_unset(Plan *plan, OptionId option);
void plan_unset_budget(Plan *plan);
/* Lays the options that `above` states over the plan. A budget replaces one of any kind, and a type
 * replaces all of them. */
void plan_override(Plan *plan, const Plan *above);

static inline size_t plan_count(const Plan *plan, OptionId option)
{
    return plan->values[option]->len;
}

static inline const PlanValue *plan_value(const Plan *plan, OptionId option, size_t index)
{
    return g_ptr_array_index(plan->values[option], index);
}

/* The stated value, or NULL. */
const char *plan_text(const Plan *plan, OptionId option);

/* Whether the value was read from a manifest. */
bool value_is_from_file(const PlanValue *value);
/* Puts a manifest's FILE:LINE:COLUMN before an error that the option's value led to. */
void plan_prefix_error(const Plan *plan, OptionId option, GError **error);
/* The same, returning false. It is inline so that static analysis sees the result. */
static inline bool plan_cite(const Plan *plan, OptionId option, GError **error)
{
    plan_prefix_error(plan, option, error);
    return false;
}

/* Whether the option is stated as this text. */
bool plan_says(const Plan *plan, OptionId option, const char *text);
/* The stated value's place among the option's choices, or -1. */
int plan_choice(const Plan *plan, OptionId option);

/* The values in force, defaults included. The preset is the one asked for; resolved_target.h has
 * the one that the format grants. */
const Preset *plan_preset(const Plan *plan);
bool plan_is_pure(const Plan *plan);
bool plan_is_off(const Plan *plan); /* --no-quantize */
double plan_mix_ratio(const Plan *plan);
/* The first of OPTION_SIZE, OPTION_BPW and OPTION_FIT that is stated, or OPTION_COUNT. */
OptionId plan_budget(const Plan *plan);
/* Whether the method is auto: as stated, or by default. A file and llama-quantize's command line
 * that state no method mean round-to-nearest, or the importance matrix that they name. */
bool plan_method_is_auto(const Plan *plan);
/* The stated method, and its name; NULL if there is none, or it is auto. */
const Method *plan_method(const Plan *plan);
const char *plan_named_method(const Plan *plan);
bool plan_names_calibrated_method(const Plan *plan);
unsigned plan_shards(const Plan *plan); /* 0 unless stated */
unsigned plan_effort(const Plan *plan);
/* The importance matrix that the method uses, or NULL. */
const char *plan_imatrix(const Plan *plan);
/* The request borrows the plan's text. The method's own request is layout_calibration. */
CalibrationRequest plan_calibration(const Plan *plan, unsigned threads, Progress *progress);

/* The two halves of a value of OPTION_LORA. The path is a new string. */
char *lora_path(const char *value, double *strength);

/* The two halves of a value of OPTION_SET. The pattern is a new string. */
char *rule_pattern(const char *rule);
const Type *rule_type(const char *rule);

static inline bool plan_has_several_types(const Plan *plan)
{
    return plan_count(plan, OPTION_ALSO_TYPE) > 0;
}
