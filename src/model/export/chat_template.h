/* Finds a folder's chat templates, in whichever of their three places, and sets their keys. */
#pragma once

#include "model/export/export.h"
#include "model/export/settings.h"

bool chat_template_export(Export *export, Settings *tokenizer_config, GError **error);
