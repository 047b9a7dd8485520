/* The inference engines that load a layout's files, and from which release. */
#pragma once

#include "plan/layout/layout.h"

/* A new object from each engine's name to its oldest release that is known to load the files, or to
 * null where any does. quantplan itself stands in where no engine does. */
json_t *engines_releases(const Layout *layout);

/* The same for people, as a new string: "llama.cpp b9222+, Ollama 0.33+ (for its shards)". */
char *engines_describe(const Layout *layout);

bool engines_include_llama_cpp(const Layout *layout);
