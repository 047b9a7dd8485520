#include "base/machine.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "export/gguf/nearest_family.h"
#include "plan/config/manifest.h"
#include "quant/codec.h"
#include "tui/planner.h"

#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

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

static bool run(int count, char **words, GError **error)
{
    if (count > 1 && g_str_equal(words[1], "__complete")) {
        print_completions(count - 2, words + 2);
        return true;
    }
    g_auto(Arguments) arguments = {0};
    if (!arguments_parse(&arguments, count, words, error))
        return false;
    if (arguments.flags[FLAG_HELP]) {
        print_help(arguments.command);
        return true;
    }
    if (arguments.flags[FLAG_VERSION]) {
        puts(PACKAGE_STRING);
        return true;
    }
    Isa isa = isa_best();
    if (arguments.flags[FLAG_ISA] && !isa_parse(arguments.flags[FLAG_ISA], &isa, error))
        return false;
    codec_use_isa(isa);
    return commands[arguments.command].run(&arguments, error);
}

/* One line, but for an unknown family, whose way round has a line of its own. */
static void report_failure(const char *message)
{
    const char *advice = g_strrstr(message, NEAREST_FAMILY_BREAK);
    if (advice) {
        console_message("%.*s;", (int)(advice - message), message);
        message = advice + strlen("; ");
    }
    console_message("%s", message);
}

int main(int count, char **words)
{
    /* Only the character set: numbers keep their decimal point in every language. */
    setlocale(LC_CTYPE, "");
    /* A limit on file size then fails a write, which is reported and cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
    machine_raise_file_limit();
    /* GLib finds this folder once, under a lock that ThreadSanitizer cannot see. */
    (void)!g_get_tmp_dir();

    g_autoptr(GError) error = NULL;
    if (run(count, words, &error) && (fflush(stdout) != 0 || ferror(stdout)))
        status_errno(&error, "cannot write to standard output");
    if (!error)
        return EXIT_DONE;
    report_failure(error->message);
    return status_is(error, STATUS_USAGE) ? EXIT_USAGE : EXIT_FAILED;
}
