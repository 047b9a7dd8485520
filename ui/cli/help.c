/* --help, drawn from the tables of commands, flags and options. */
#include "cli/commands.h"
#include "plan/config/llama_command.h"

#include <stdio.h>

static void print_flag(int letter, const char *name, const char *argument, const char *help)
{
    ShortText short_form = letter ? text_short("-%c, ", letter) : text_short("    ");
    ShortText form = text_short("%s--%s %s", short_form.text, name, argument ? argument : "");
    printf("  %-26s %s\n", form.text, help);
}

static void print_usage(const Command *command)
{
    ShortText usage =
        text_short("quantplan %s%s%s", command->name, *command->name ? " " : "", command->synopsis);
    printf("  %-37s %s\n", usage.text, command->help);
}

static void print_llama_quantize_help(void)
{
    puts("Usage:\n  quantplan llama-quantize [OPTIONS] IN.gguf [OUT.gguf] PRESET [THREADS]\n\n"
         "Each tensor gets the type that llama-quantize gives it. PRESET is a name or its\n"
         "number, or COPY. An output that exists is replaced.\n\nOptions:");
    for (const LlamaFlag *flag = llama_flags; flag->name; flag++)
        printf("  %-30s %s\n",
               text_short("--%s %s", flag->name, flag->argument ? flag->argument : "").text,
               flag->help);
    puts("\nPresets:");
    size_t count;
    const Preset *all = presets(&count);
    for (const Preset *preset = all; preset < all + count; preset++)
        if (preset->format->loaded_by & ENGINE_LLAMA_CPP)
            printf("  %2u  or  %-10s: %s\n", preset->file_type, preset->name, preset->suits);
    puts("\nThe manual is 'man quantplan'.");
}

void print_help(CommandId id)
{
    if (id == COMMAND_LLAMA_QUANTIZE) {
        print_llama_quantize_help();
        return;
    }
    bool overview = id == COMMAND_PLANNER;
    puts(overview ? "Plan the quantization of a neural network, then carry it out.\n\nUsage:"
                  : "Usage:");
    for (CommandId other = 0; other < COMMAND_COUNT; other++)
        if (overview || other == id)
            print_usage(&commands[other]);

    if (commands[id].takes_plan)
        puts("\nSOURCE is a Hugging Face folder or id, a .safetensors or .gguf file, a YAML\n"
             "manifest (entrenar's and oumi's too), or the built-in demo. A PATTERN is whole\n"
             "parts of a name, such as lm_head or layers.[0-3].mlp, or else re:REGEX.\n\nPlan "
             "flags:");
    else
        puts("\nFlags:");
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        if (command_takes(&commands[id], option) && (option != OPTION_OUTPUT || id != COMMAND_PLAN))
            print_flag(option == OPTION_OUTPUT ? flags[FLAG_OUTPUT].letter : '\0',
                       options[option].name, options[option].argument, options[option].help);

    if (commands[id].takes_plan)
        puts("\nFlags:");
    for (const Flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        ShortText help = text_short("%s", flag->help);
        if (overview && !(flag->commands & 1U << id)) {
            const char *separator = " (";
            for (CommandId other = 0; other < COMMAND_COUNT; other++) {
                if (flag->commands & 1U << other) {
                    help = text_short("%s%s%s", help.text, separator, commands[other].name);
                    separator = ", ";
                }
            }
            help = text_short("%s)", help.text);
        }
        if (overview || flag->commands & 1U << id)
            print_flag(flag->letter, flag->name, flag->argument, help.text);
    }
    puts("\nExample: quantplan run SmolLM2-360M-Instruct --type Q4_K_M -o model.gguf\n"
         "The manual is 'man quantplan'.");
}
