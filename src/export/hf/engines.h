/* Which of a format's readers know a model, and warnings of what they would make of it. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

#define LAYER_STACKED "stacked experts"

/* For an export whose tensors have all been judged. */
void layer_readers_narrow(Export *export, LayerRoles *roles);

/* Names no engine, with a warning, if the model lacks a weight of its architecture. */
void layer_readers_check_complete(Export *export);
