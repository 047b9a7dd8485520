/* The keys and clicks that move the budget. */
#include "session/budget_slider.h"
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"
#include "tui/widgets/loss_text.h"

#include <inttypes.h>

#define BUDGET_FORMS                                                                               \
    "a size (4.5GiB), bits per weight (4.25 bpw), llama.cpp's memory (fit 8GiB), or off"

static void change(App *app, const Plan *plan)
{
    if (plan_budget(plan) == OPTION_COUNT) {
        app_change(app, plan, "Turned the budget off");
        return;
    }
    bool went_by_error = app->workspace->layout->wants_costs == COSTS_BY_ERROR;
    if (!app_change(app, plan, "Set the budget to %s", budget_text(plan).text) || went_by_error ||
        app->workspace->layout->wants_costs != COSTS_BY_ERROR)
        return;
    /* In place of the layout's warning, which speaks of flags. */
    g_autofree char *why = layout_why_not_run(app->workspace->layout);
    app_say(app, STYLE_PLAIN,
            why ? "The model does not support calibration, so the budget goes by weight error"
                : "For a better mix, S measures each matrix's sensitivity");
}

static Plan *plan_for(const Workspace *workspace, const char *text)
{
    OptionId option;
    g_autofree char *value = budget_parse(text, &option);
    return value ? workspace_with_budget(workspace, option, value) : NULL;
}

/* What the text would come to, before it is accepted. */
static char *check_text(App *app, const char *text, void *data G_GNUC_UNUSED, GError **error)
{
    const Workspace *workspace = app->workspace;
    g_autoptr(Plan) plan = plan_for(workspace, text);
    if (!plan) {
        status_usage(error, "It can be " BUDGET_FORMS ".");
        return NULL;
    }
    g_autoptr(Layout) layout = workspace_try(workspace, plan, error);
    if (!layout)
        return NULL;
    double kld = workspace_predict_layout(workspace, layout);
    GString *note = g_string_new(NULL);
    g_string_printf(note, "That gives %s at %.2f bpw", text_bytes(layout->bytes).text,
                    layout_bits_per_weight(layout));
    if (kld > 0 && !layout_is_provisional(layout))
        g_string_append_printf(note, ", with a predicted %s of %s", loss_label(workspace),
                               prediction_text(kld).text);
    if (!layout->fit.memory)
        return g_string_free(g_string_append(note, ". It can be " BUDGET_FORMS "."), FALSE);

    const InferenceMemory *memory = &layout->fit.inference;
    g_string_append_printf(
        note, ". llama.cpp adds %s of KV cache for %" PRIu64 " tokens, and %s more; %s stays free",
        text_bytes(memory->cache).text, memory->context,
        text_bytes(memory->state + memory->compute + layout->fit.tied).text,
        text_bytes(inference_memory_margin(layout->fit.memory)).text);
    if (layout->fit.ram)
        g_string_append_printf(note, "; %s of experts stay in RAM",
                               text_bytes(layout->fit.experts).text);
    g_string_append(note, ". Settings has ram, context and cache-type.");
    return g_string_free(note, FALSE);
}

static void accept_text(App *app, const char *text, void *data G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_for(app->workspace, text);
    if (plan)
        change(app, plan);
}

static void ask(App *app)
{
    const Layout *layout = app->workspace->layout;
    ShortText suggestion =
        plan_budget(layout->plan) == OPTION_COUNT
            ? budget_slider_step(layout, workspace_range(app->workspace), false, true)
            : budget_text(layout->plan);
    dialog_prompt(app, &(Prompt){.title = "The best mix of types within",
                                 .suggestion = suggestion.text,
                                 .note = "It can be " BUDGET_FORMS ".",
                                 .check = check_text,
                                 .accepted = accept_text});
}

static void move(App *app, Event event)
{
    const Layout *layout = app->workspace->layout;
    SizeRange range = workspace_range(app->workspace);
    OptionId option = budget_option(layout->plan);
    bool clicked = event.action == ACTION_SET_BUDGET;
    ShortText value =
        clicked
            ? budget_slider_nearest(layout, range,
                                    budget_slider_bytes(range, event.argument / 100.0))
            : budget_slider_step(layout, range, event.argument, event.action == ACTION_FINE_BUDGET);
    g_autoptr(Plan) plan = workspace_with_budget(app->workspace, option, value.text);
    if (clicked || !plan_says(layout->plan, option, value.text))
        change(app, plan);
    else if (event.argument)
        app_say(app, STYLE_DIM, "No mix needs more than %s", text_bytes(range.greatest).text);
    else
        app_say(app, STYLE_DIM, "No mix is smaller than %s", text_bytes_up(range.least).text);
}

void actions_budget(App *app, Event event)
{
    const Plan *current = workspace_plan(app->workspace);
    if (event.action == ACTION_BUDGET) {
        ask(app);
    } else if (event.action != ACTION_DROP_BUDGET) {
        move(app, event);
    } else if (plan_budget(current) == OPTION_COUNT) {
        app_say(app, STYLE_DIM, "The budget is off already; b names one");
    } else {
        g_autoptr(Plan) plan = plan_with_budget(current, OPTION_COUNT, NULL);
        change(app, plan);
    }
}
