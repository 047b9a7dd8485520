#include "cli/report_budget.h"

#include "cli/console.h"
#include "job/job.h"
#include "plan/select/budget.h"

#include <inttypes.h>

static bool predicts(const Layout *layout)
{
    return layout->wants_costs == COSTS_MEASURED;
}

static uint64_t memory_taken(const Layout *layout)
{
    const FitBudget *fit = &layout->fit;
    return layout->bytes - fit->experts + fit->tied + inference_memory_bytes(&fit->footprint);
}

static void report_fit(const Layout *layout)
{
    const InferenceMemory *footprint = &layout->fit.footprint;
    console_line("Memory in llama.cpp: %s of %s", text_bytes(memory_taken(layout)).text,
                 text_bytes(layout->fit.memory).text);
    console_line("  %10s  weights%s", text_bytes(layout->bytes - layout->fit.experts).text,
                 layout->fit.ram ? ", but for the experts" : "");
    if (layout->fit.tied)
        console_line("  %10s  the tied embedding again, as the output layer",
                     text_bytes(layout->fit.tied).text);
    ShortText sliding = footprint->sliding_blocks
                            ? text_short("; %zu of %zu blocks keep only a window",
                                         footprint->sliding_blocks, footprint->blocks)
                            : (ShortText){""};
    ShortText caching =
        footprint->caching_blocks < footprint->blocks
            ? text_short(", for %zu of %zu blocks", footprint->caching_blocks, footprint->blocks)
            : (ShortText){""};
    if (footprint->sliding_blocks && *caching.text)
        sliding = text_short(", %zu of them with only a window", footprint->sliding_blocks);
    console_line("  %10s  KV cache of %" PRIu64 " tokens in %s%s%s",
                 text_bytes(footprint->cache).text, footprint->context, footprint->cache_type->name,
                 caching.text, sliding.text);
    if (footprint->state)
        console_line("  %10s  state of the recurrent blocks", text_bytes(footprint->state).text);
    console_line("  %10s  compute buffers, estimated", text_bytes(footprint->compute).text);
    console_line("Margin: %s stays free for the GPU's driver and the desktop",
                 text_bytes(inference_memory_margin(layout->fit.memory)).text);
    if (layout->fit.ram)
        console_line("Experts in system memory: %s of %s", text_bytes(layout->fit.experts).text,
                     text_bytes(layout->fit.ram).text);
}

/* The costs are those of one way of rounding, whatever the plan's method. */
static void report_prediction(const Layout *layout)
{
    bool by_importance = format_is(layout->target.format, FORMAT_GGUF);
    ShortText own = {""};
    if (layout->method->run)
        own = text_short(", before %s", plan_text(layout->plan, OPTION_METHOD));
    console_line("Predicted KL divergence: %.3g (not measured), for %s%s",
                 budget_cost(layout, layout->costs),
                 by_importance ? "rounding with an importance matrix" : "round-to-nearest",
                 own.text);
}

void report_budget(const Layout *layout)
{
    if (layout->budget)
        console_line("Budget: %.2f%% of %s, chosen by %s",
                     100 * (double)layout->bytes / (double)layout->budget,
                     text_bytes(layout->budget).text,
                     predicts(layout) ? "measured sensitivity" : "weight error and a prior");
    if (layout->fit.memory)
        report_fit(layout);
    if (predicts(layout))
        report_prediction(layout);
}

static json_t *json_bytes(uint64_t bytes)
{
    return json_integer((json_int_t)MIN(bytes, INT64_MAX));
}

static json_t *fit_json(const Layout *layout)
{
    const InferenceMemory *footprint = &layout->fit.footprint;
    g_autofree char *output = layout_output(layout);
    g_autofree char *command = job_next_command(layout, output);
    g_autofree char *cache_type = g_ascii_strdown(footprint->cache_type->name, -1);
    json_t *fit = json_pack(
        "{so so ss so so so so so so}", "memory", json_bytes(layout->fit.memory), "context",
        json_bytes(footprint->context), "cache_type", cache_type, "weights",
        json_bytes(layout->bytes - layout->fit.experts), "tied_copy", json_bytes(layout->fit.tied),
        "kv_cache", json_bytes(footprint->cache), "compute", json_bytes(footprint->compute),
        "total", json_bytes(memory_taken(layout)), "command", console_json_text(command));
    json_object_set_new(fit, "margin", json_bytes(inference_memory_margin(layout->fit.memory)));
    if (footprint->state)
        json_object_set_new(fit, "recurrent_state", json_bytes(footprint->state));
    if (layout->fit.ram) {
        json_object_set_new(fit, "ram", json_bytes(layout->fit.ram));
        json_object_set_new(fit, "experts", json_bytes(layout->fit.experts));
    }
    return fit;
}

void report_json_budget(json_t *report, const Layout *layout)
{
    if (layout->budget)
        json_object_set_new(report, "budget", json_bytes(layout->budget));
    if (layout->fit.memory)
        json_object_set_new(report, "fit", fit_json(layout));
    if (layout->costs)
        json_object_set_new(report, "costs",
                            json_string(predicts(layout) ? "sensitivity" : "error"));
    if (predicts(layout))
        json_object_set_new(report, "predicted_kld",
                            console_json_number(budget_cost(layout, layout->costs)));
}

void report_json_prediction(json_t *tensor, const Layout *layout, size_t index)
{
    if (predicts(layout))
        json_object_set_new(tensor, "predicted_kld",
                            console_json_number(budget_tensor_cost(layout, layout->costs, index)));
}
