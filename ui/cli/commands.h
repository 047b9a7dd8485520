/* What each command does. Results go to standard output; the caller reports a failure. */
#pragma once

#include "cli/arguments.h"

bool command_planner(const Arguments *arguments, GError **error);
bool command_plan(const Arguments *arguments, GError **error);
bool command_run(const Arguments *arguments, GError **error);
bool command_compare(const Arguments *arguments, GError **error);
bool command_calibrate(const Arguments *arguments, GError **error);
bool command_inspect(const Arguments *arguments, GError **error);
bool command_types(const Arguments *arguments, GError **error);
bool command_llama_quantize(const Arguments *arguments, GError **error);

void print_help(CommandId id);
/* The words follow the program's name, and the last is the one to complete. */
void print_completions(int count, char **words);
