/* Turns config.json into an architecture's GGUF keys, and refuses or warns of the settings that
 * llama.cpp has no key for. */
#pragma once

#include "model/export/architecture.h"
#include "model/export/export.h"

bool hyperparameters_export(Export *export, const Architecture *architecture, GError **error);
