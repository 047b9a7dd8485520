#include "cli/commands.h"
#include "plan/config/manifest.h"
#include "tui/planner.h"

#include <unistd.h>

bool command_planner(const Arguments *arguments, GError **error)
{
    const char *source = arguments->operands[0];
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || arguments->flags[FLAG_JSON]) {
        g_autofree char *word = text_shell_word(source ? source : "SOURCE");
        return status_usage(error,
                            "the planner needs a terminal%s; use 'quantplan plan %s' to see the "
                            "plan, or 'quantplan run %s' to convert",
                            arguments->flags[FLAG_JSON] ? " and prints no JSON" : "", word, word);
    }
    g_autoptr(GPtrArray) warnings = warnings_new();
    warnings_copy(warnings, arguments->warnings);
    g_autoptr(Plan) plan = arguments_plan(arguments, warnings, error);
    return plan && planner_run(plan, source && manifest_is(source) ? source : NULL, warnings,
                               arguments->threads, error);
}
