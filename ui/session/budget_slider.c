#include "session/budget_slider.h"

#include "calib/data/corpus.h"

#include <math.h>
#include <string.h>

#define SLACK 1e-4 /* of a step, so that a value read back from text counts as round */
enum { FINE_STEPS = 10 };

double budget_slider_share(SizeRange range, uint64_t bytes)
{
    double span = log((double)range.greatest / (double)range.least);
    return span > 0 ? CLAMP(log((double)bytes / (double)range.least) / span, 0, 1) : 1;
}

uint64_t budget_slider_bytes(SizeRange range, double share)
{
    return (uint64_t)((double)range.least *
                      pow((double)range.greatest / (double)range.least, share));
}

OptionId budget_option(const Plan *plan)
{
    return plan_budget(plan) == OPTION_COUNT ? OPTION_SIZE : plan_budget(plan);
}

/* An amount is bits per weight under OPTION_BPW, and otherwise bytes. */
static double stated_amount(const Layout *layout)
{
    OptionId option = plan_budget(layout->plan);
    uint64_t bytes = layout->bytes;
    if (option == OPTION_BPW)
        return g_ascii_strtod(plan_text(layout->plan, option), NULL);
    if (option != OPTION_COUNT)
        text_parse_bytes(plan_text(layout->plan, option), &bytes);
    return (double)bytes;
}

static double amount_for(const Layout *layout, uint64_t bytes)
{
    OptionId option = budget_option(layout->plan);
    if (option == OPTION_BPW)
        return 8 * (double)bytes / (double)MAX(layout->weights, 1);
    return (double)bytes +
           (option == OPTION_FIT ? stated_amount(layout) - (double)layout->budget : 0);
}

typedef struct {
    const char *name;
    double size;
} SizeUnit;

static SizeUnit unit_of(OptionId option, double amount)
{
    static const SizeUnit units[] = {
        {"", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    size_t i = 0;
    while (option != OPTION_BPW && i + 1 < G_N_ELEMENTS(units) && amount >= units[i + 1].size)
        i++;
    return units[i];
}

/* Steps change at 1, 2 and 5, which the steps on both sides meet, so a step back undoes one. */
static double step_at(OptionId option, double amount, bool fine)
{
    double unit = unit_of(option, amount).size;
    double decade = pow(10, floor(log10(amount / unit))), lead = amount / unit / decade;
    static const double steps[] = {0.05, 0.1, 0.2};
    return unit * decade * steps[(lead >= 2) + (lead >= 5)] / (fine ? FINE_STEPS : 1);
}

static ShortText amount_text(OptionId option, double amount)
{
    SizeUnit unit = unit_of(option, amount);
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    return text_short("%s%s", g_ascii_formatd(digits, sizeof digits, "%.6g", amount / unit.size),
                      unit.name);
}

static double rounded(OptionId option, double amount)
{
    double step = step_at(option, amount, false);
    return step * round(amount / step);
}

/* The least finely rounded amount that has room for a file of this size. */
static double enough(const Layout *layout, uint64_t bytes)
{
    double amount = amount_for(layout, bytes + 1);
    double step = step_at(budget_option(layout->plan), amount, true);
    return step * ceil(amount / step);
}

static ShortText within(const Layout *layout, SizeRange range, double amount)
{
    return amount_text(
        budget_option(layout->plan),
        fmax(fmin(amount, enough(layout, range.greatest)), enough(layout, range.least)));
}

ShortText budget_slider_step(const Layout *layout, SizeRange range, bool up, bool fine)
{
    OptionId option = budget_option(layout->plan);
    double amount = stated_amount(layout);
    double step = step_at(option, amount * (up ? 1 + SLACK : 1 - SLACK), fine);
    double next = step * (up ? floor(amount / step + 0.01) + 1 : ceil(amount / step - 0.01) - 1);
    /* Each unit starts on a round value of its own. */
    double unit = unit_of(option, next).size;
    next = up && unit > amount * (1 + SLACK) ? unit : next;
    /* A budget that was typed may lie beyond an end, and must not jump the wrong way. */
    bool at_end = up ? amount >= amount_for(layout, range.greatest)
                     : amount <= enough(layout, range.least) * (1 + SLACK);
    const char *stated = plan_text(layout->plan, option);
    return at_end && stated ? text_short("%s", stated) : within(layout, range, next);
}

ShortText budget_slider_nearest(const Layout *layout, SizeRange range, uint64_t bytes)
{
    if (bytes + 1 >= range.greatest)
        return budget_slider_enough(layout, range.greatest);
    return within(layout, range, rounded(budget_option(layout->plan), amount_for(layout, bytes)));
}

ShortText budget_slider_enough(const Layout *layout, uint64_t bytes)
{
    return amount_text(budget_option(layout->plan), enough(layout, bytes));
}

ShortText budget_slider_round_size(uint64_t bytes, uint64_t least)
{
    double step = step_at(OPTION_SIZE, (double)least, false);
    return amount_text(OPTION_SIZE, fmax(rounded(OPTION_SIZE, (double)bytes),
                                         step * ceil((double)(least + 1) / step)));
}

ShortText budget_text(const Plan *plan)
{
    OptionId option = plan_budget(plan);
    if (option == OPTION_COUNT)
        return text_short("off");
    const char *value = plan_text(plan, option);
    if (option == OPTION_FIT)
        return text_short("fit %s", value);
    return text_short("%s%s", value, option == OPTION_BPW ? " bpw" : "");
}

static bool uses_rtn(const Plan *plan)
{
    return !plan_imatrix(plan) && !plan_names_calibrated_method(plan);
}

Plan *plan_with_budget(const Plan *plan, OptionId option, const char *value)
{
    Plan *changed = plan_copy(plan);
    if (option != OPTION_COUNT && plan_says(plan, option, value))
        return changed;
    plan_unset_budget(changed);
    if (option != OPTION_FIT && plan_budget(plan) == OPTION_FIT) {
        plan_unset(changed, OPTION_RAM);
        plan_unset(changed, OPTION_CONTEXT);
        plan_unset(changed, OPTION_CACHE_TYPE);
    }
    if (option != OPTION_COUNT)
        plan_put(changed, option, value, ORIGIN_PLANNER);
    else if (plan_budget(plan) != OPTION_COUNT && uses_rtn(plan) &&
             plan_says(plan, OPTION_CALIBRATION, CORPUS_BUILT_IN) &&
             !plan_says(plan, OPTION_MIX_ORDER, "sensitivity"))
        plan_unset(changed, OPTION_CALIBRATION);
    return changed;
}

void plan_use_sensitivity(Plan *plan, const Format *format)
{
    if (format->takes_importance && uses_rtn(plan))
        plan_put(plan, OPTION_METHOD, "imatrix", ORIGIN_PLANNER);
    else if (!format->takes_importance && !plan_names_calibrated_method(plan) &&
             !plan_text(plan, OPTION_CALIBRATION))
        plan_put(plan, OPTION_CALIBRATION, CORPUS_BUILT_IN, ORIGIN_PLANNER);
}

char *budget_parse(const char *text, OptionId *option)
{
    g_autofree char *copy = g_strdup(text);
    char *typed = g_strstrip(copy);
    size_t length = strlen(typed), unit = strlen("bpw");
    *option = OPTION_SIZE;
    if (g_ascii_strcasecmp(typed, "off") == 0) {
        *option = OPTION_COUNT;
        return g_steal_pointer(&copy);
    }
    if (g_ascii_strncasecmp(typed, "fit", strlen("fit")) == 0) {
        *option = OPTION_FIT;
        typed += strlen("fit");
    } else if (length >= unit && g_ascii_strcasecmp(typed + length - unit, "bpw") == 0) {
        *option = OPTION_BPW;
        typed[length - unit] = '\0';
    }
    g_autoptr(GPtrArray) warnings = warnings_new();
    return option_normalize(*option, g_strstrip(typed), warnings, NULL);
}
