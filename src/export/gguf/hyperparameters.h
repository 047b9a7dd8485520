/* Turns config.json into an architecture's GGUF keys, and refuses or warns of the settings that
 * llama.cpp has no key for. */
#pragma once

#include "export/export.h"
#include "model/architecture.h"

bool hyperparameters_export(Export *export, const Architecture *architecture, GError **error);
