/* The part of a layout that decides what the method auto comes to: a brief importance matrix where
 * the types gain from one and the model can be run, and otherwise round-to-nearest. */
#include "base/integers.h"
#include "base/machine.h"
#include "calib/data/corpus.h"
#include "nn/tokenizer/tokenizer.h"
#include "plan/layout/steps.h"
#include "plan/tensor_tree.h"

enum {
    /* A column's mean square settles within this many sequences. */
    BRIEF_SAMPLES = 2,
    /* An expert sees only its share of the tokens, and should see this many on average. */
    TOKENS_PER_EXPERT = 256,
    /* From this width up, the rounding error is too small to be worth moving. */
    BITS_THAT_GAIN_NOTHING = 8
};

/* GGUF's measured costs are those of rounding by importance, and a mix that is chosen by them does
 * far worse without it. */
static bool implies_imatrix(const Layout *layout)
{
    return layout->imatrix ||
           (format_is(layout->target.format, FORMAT_GGUF) &&
            layout->wants_costs == COSTS_MEASURED && plan_text(layout->plan, OPTION_CALIBRATION));
}

static bool auto_has_the_choice(const Layout *layout)
{
    return plan_method_is_auto(layout->plan) && !implies_imatrix(layout);
}

static bool auto_calibrates(const Layout *layout)
{
    return auto_has_the_choice(layout) && !*layout->rtn_reason.text;
}

const char *layout_unnamed_method(const Layout *layout)
{
    return implies_imatrix(layout) || auto_calibrates(layout) ? "imatrix" : "rtn";
}

const char *layout_method(const Layout *layout)
{
    const char *named = plan_named_method(layout->plan);
    return named ? named : layout_unnamed_method(layout);
}

/* Whoever names a text wants more than its first page to be read. */
bool layout_calibrates_briefly(const Layout *layout)
{
    return auto_calibrates(layout) && !plan_text(layout->plan, OPTION_CALIBRATION);
}

size_t layout_default_samples(const Layout *layout)
{
    if (!layout_calibrates_briefly(layout))
        return CORPUS_SAMPLES;
    const Network *network = layout->catalog->network;
    size_t tokens =
        network->n_expert ? TOKENS_PER_EXPERT * network->n_expert / network->n_expert_used : 0;
    return CLAMP(divide_up(tokens, CORPUS_LENGTH), BRIEF_SAMPLES, CORPUS_SAMPLES);
}

CalibrationRequest layout_calibration(const Layout *layout, unsigned threads, Progress *progress)
{
    CalibrationRequest request = plan_calibration(layout->plan, threads, progress);
    if (!plan_text(layout->plan, OPTION_SAMPLES))
        request.samples = layout_default_samples(layout);
    return request;
}

/* Read once, since the planner lays out many plans for a key. */
static uint64_t spare_memory(void)
{
    static gsize spare;
    if (g_once_init_enter(&spare))
        g_once_init_leave(&spare, CLAMP(machine_memory() / 4 * 3, 1, G_MAXSIZE));
    return spare;
}

/* Empty if nothing stands in the way. */
static ShortText obstacle_to_imatrix(const Layout *layout)
{
    const Catalog *catalog = layout->catalog;
    const Type *base = layout->preset->base;
    if (!format_is(layout->target.format, FORMAT_GGUF))
        return text_short("an importance matrix serves GGUF alone");
    if (!catalog->network)
        return text_short("quantplan cannot calibrate this model");
    if (!tokenizer_check(catalog->export, NULL))
        return text_short("the model has no tokenizer that quantplan runs");
    if (layout_streams(layout))
        return text_short("--stream reads the weights only once");
    /* With importance some presets take other types, which would round such a source twice. */
    if (type_is_quantized(base) && catalog->export->quantized_types &&
        plan_budget(layout->plan) == OPTION_COUNT && model_main_stored_type(catalog->model) == base)
        return text_short("the source is %s already", base->name);

    CalibrationRequest request = layout_calibration(layout, 1, NULL);
    uint64_t needed =
        forecast_forward(catalog->network, request.samples, CORPUS_LENGTH, &request.runtime).memory;
    uint64_t spare = spare_memory();
    if (needed > spare)
        return text_short("calibration needs %s of memory, over the %s spare",
                          text_bytes(needed).text, text_bytes(spare).text);
    return (ShortText){""};
}

void choose_auto_method(Layout *layout)
{
    if (auto_has_the_choice(layout))
        layout->rtn_reason = obstacle_to_imatrix(layout);
}

void confirm_auto_method(Layout *layout)
{
    if (!auto_calibrates(layout))
        return;
    /* An importance matrix has entries only for the blocks. */
    for (size_t i = 0; i < layout->count; i++)
        if (layout_quantizes_anew(layout, i) &&
            type_bits(layout->tensors[i].type) < BITS_THAT_GAIN_NOTHING &&
            tensor_tree_is_in_block(layout->catalog->tensors[i].name))
            return;
    layout->rtn_reason = text_short("these types gain nothing from an importance matrix");
}
