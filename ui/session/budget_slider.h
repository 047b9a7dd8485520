/* The budget's slider, which steps through round values in the unit of the plan's budget. */
#pragma once

#include "plan/select/budget.h"

/* Where a budget lies in the range, from 0 to 1, and the reverse. The scale is logarithmic. */
double budget_slider_share(SizeRange range, uint64_t bytes);
uint64_t budget_slider_bytes(SizeRange range, double share);

/* Each returns the new value of budget_option. A plan with no budget starts from its size. */

/* The next round value, by 2 to 5%, or by a tenth of that. It stops at the ends of the range. */
ShortText budget_slider_step(const Layout *layout, SizeRange range, bool up, bool fine);
/* The round value nearest to a file of this size, within the range. */
ShortText budget_slider_nearest(const Layout *layout, SizeRange range, uint64_t bytes);
/* The least finely rounded value that has room for a file of this size. */
ShortText budget_slider_enough(const Layout *layout, uint64_t bytes);

OptionId budget_option(const Plan *plan);

/* The round size nearest to this one, but no less than `least`, as a value of OPTION_SIZE. */
ShortText budget_slider_round_size(uint64_t bytes, uint64_t least);

/* The plan's budget as it is shown and typed: "90MiB", "4.25 bpw", "fit 8GiB" or "off". */
ShortText budget_text(const Plan *plan);
/* Reads such a text: returns the value of `option` as a new string, or NULL if it is none. */
char *budget_parse(const char *text, OptionId *option);

/* A copy with that option as its one budget; OPTION_COUNT leaves it none. */
Plan *plan_with_budget(const Plan *plan, OptionId option, const char *value);
/* Unless the plan calibrates anyway, gives it the imatrix method, which the sensitivity assumes
 * where the format takes one; or else the built-in text, which plan_with_budget removes with the
 * budget. */
void plan_use_sensitivity(Plan *plan, const Format *format);
