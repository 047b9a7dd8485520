#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "measure/compare.h"
#include "model/hub/fetch.h"

static void print_json(const Comparison *comparison)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const ComparedTensor *compared = &comparison->tensors[i];
        json_t *tensor = json_pack("{ss so ss}", "name", compared->name, "shape",
                                   console_json_shape(&compared->other->shape), "type",
                                   compared->other->stored_type->name);
        report_json_error(tensor, &comparison->stats[i]);
        json_array_append_new(tensors, tensor);
    }
    json_t *report = json_pack("{so so}", "tensors", tensors, "warnings",
                               console_json_texts(comparison->warnings));
    report_json_mean_error(report, comparison->stats, comparison->tensor_count);
    console_json(report);
}

static void print_table(const Comparison *comparison)
{
    static const char *const headings[] = {"Tensor",   "Type",    ">Error", ">RMSE",
                                           ">Largest", ">Cosine", NULL};
    Table *table = table_new(headings);
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const Stats *stats = &comparison->stats[i];
        table_add(table, comparison->tensors[i].name);
        table_add(table, comparison->tensors[i].other->stored_type->name);
        table_add(table, nmse_text(stats_nmse(stats)).text);
        table_add(table, text_short("%.3g", stats_rmse(stats)).text);
        table_add(table, text_short("%.3g", (double)stats->peak_error).text);
        table_add(table, text_short("%.5f", stats_cosine(stats)).text);
    }
    table_print(table);
    console_line("%s", "");
}

bool command_compare(const Arguments *arguments, GError **error)
{
    g_autoptr(Model) original = model_open(arguments->operands[0], error);
    g_autoptr(Model) other = original ? model_open(arguments->operands[1], error) : NULL;
    if (!other)
        return false;
    console_warnings(original->warnings);
    console_warnings(other->warnings);

    Progress *progress = meter_start(arguments, "Comparing");
    g_autoptr(Comparison) comparison =
        model_fetch(original, progress, error) && model_fetch(other, progress, error)
            ? compare_models(original, other, arguments->threads, progress, error)
            : NULL;
    meter_finish();
    if (!comparison)
        return false;
    console_warnings(comparison->warnings);

    if (arguments->flags[FLAG_JSON]) {
        print_json(comparison);
        return true;
    }
    if (!arguments->flags[FLAG_QUIET])
        print_table(comparison);
    console_model(original);
    console_model(other);
    report_mean_error(comparison->stats, comparison->tensor_count);
    return true;
}
