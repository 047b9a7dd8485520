/* A plan's budget as something to turn: round values in the unit that the plan states it in. */
#pragma once

#include "plan/select/budget.h"

/* Where a budget lies in the range, from 0 to 1, and the reverse. The scale is logarithmic. */
double dial_share(SizeRange range, uint64_t bytes);
uint64_t dial_bytes(SizeRange range, double share);

/* Each returns the new value of dial_option. A plan with no budget starts from its size. */

/* The next round value, by 2 to 5%, or by a tenth of that. It stops at the ends of the range. */
ShortText dial_step(const Layout *layout, SizeRange range, bool up, bool fine);
/* The round value nearest to a file of this size, within the range. */
ShortText dial_nearest(const Layout *layout, SizeRange range, uint64_t bytes);
/* The least finely rounded value that has room for a file of this size. */
ShortText dial_enough(const Layout *layout, uint64_t bytes);

OptionId dial_option(const Plan *plan);

/* The round size nearest to this one, but no less than `least`, as a value of OPTION_SIZE. */
ShortText dial_round_size(uint64_t bytes, uint64_t least);

/* The plan's budget as it is shown and typed: "90MiB", "4.25 bpw", "fit 8GiB" or "off". */
ShortText dial_text(const Plan *plan);
/* Reads such a text: returns the value of `option` as a new string, or NULL if it is none. */
char *dial_parse(const char *text, OptionId *option);

/* A copy with that option as its one budget; OPTION_COUNT leaves it none. */
Plan *dial_set(const Plan *plan, OptionId option, const char *value);
/* Unless the plan calibrates anyway, gives it the imatrix method, for which GGUF's types are
 * priced; or, where that cannot be, the built-in text, which leaving the budget takes back. */
void dial_go_by_sensitivity(Plan *plan, const Format *format);
