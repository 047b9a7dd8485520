/* `llama-quantize`: that tool's command line, carried out as `run` or shown as its dry run. */
#include "cli/batch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "plan/config/llama_command.h"

#include <inttypes.h>
#include <string.h>

enum { SHOWN_DIMENSIONS = 4 };

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

/* As ggml spells it: q4_K. */
static ShortText ggml_name(const Type *type)
{
    ShortText name = text_short("%s", type->name);
    for (char *at = name.text; *at; at++)
        *at = g_str_equal(at, "K") ? *at : g_ascii_tolower(*at);
    return name;
}

static void show_tensor(const Layout *layout, size_t index)
{
    const ExportTensor *tensor = &layout->catalog->tensors[index];
    const Placement *placed = &layout->tensors[index];
    const View *view = tensor->view;
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "[%4zu/%4zu] %-36s - [", index + 1, layout->count, tensor->name);
    for (unsigned i = 0; i < SHOWN_DIMENSIONS; i++) {
        uint64_t length = i < view->shape.rank ? view->shape.dims[view->shape.rank - 1 - i] : 1;
        g_string_append_printf(line, "%s%6" PRIu64, i ? ", " : "", length);
    }
    g_string_append_printf(line, "], type = %6s, size = ", ggml_name(view->stored_type).text);
    if (placed->type == view->stored_type)
        console_message("%s%8.3f MiB", line->str, mebibytes(placed->bytes));
    else
        console_message("%s%8.2f MiB -> %8.2f MiB (%s)", line->str,
                        mebibytes(view_stored_bytes(view)), mebibytes(placed->bytes),
                        ggml_name(placed->type).text);
}

static void show_total(const Layout *layout, const char *what, uint64_t bytes)
{
    console_message("%s size  = %8.2f MiB (%.2f BPW)", what, mebibytes(bytes),
                    8.0 * (double)bytes / (double)MAX(layout->weights, 1));
}

/* Scripts read these lines, so they have that tool's form, and go to standard error. */
static bool run_dry(const Arguments *arguments, GError **error)
{
    g_auto(Batch) batch = {0};
    if (!batch_open(&batch, arguments, error))
        return false;
    const Layout *layout = batch.layout;
    uint64_t before = 0, after = 0;
    for (size_t i = 0; i < layout->count; i++) {
        if (!arguments->flags[FLAG_QUIET])
            show_tensor(layout, i);
        before += view_stored_bytes(layout->catalog->tensors[i].view);
        after += layout->tensors[i].bytes;
    }
    show_total(layout, "model", before);
    show_total(layout, "quant", after);
    report_summary(layout, NULL, false);
    return true;
}

bool command_llama_quantize(const Arguments *arguments, GError **error)
{
    if (!arguments->foreign)
        return status_usage(error, "llama-quantize comes first, and its flags after it");
    g_autoptr(LlamaCommand) command =
        llama_command_read((char *const *)arguments->foreign->pdata, arguments->warnings, error);
    meter_watch_hub(arguments);
    g_autoptr(Plan) plan = command ? llama_command_plan(command, arguments->warnings, error) : NULL;
    if (!plan)
        return false;

    Arguments ordinary = *arguments;
    ordinary.command = command->is_dry_run ? COMMAND_PLAN : COMMAND_RUN;
    ordinary.plan = plan;
    ordinary.flags[FLAG_FORCE] = "";
    ordinary.threads = command->threads ? command->threads : arguments->threads;
    return command->is_dry_run && !arguments->flags[FLAG_JSON]
               ? run_dry(&ordinary, error)
               : commands[ordinary.command].run(&ordinary, error);
}
