/* Turns the sampling settings of generation_config.json into llama.cpp's defaults. */
#pragma once

#include "export/export.h"

bool sampling_export(Export *export, GError **error);
