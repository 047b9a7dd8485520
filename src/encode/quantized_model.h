/* A model as it would be read back if it were written: every read encodes some weights and decodes
 * them again. */
#pragma once

#include "encode/encoder.h"

/* The encoder's export with a type for each tensor. It borrows the encoder; `path` is for messages.
 * A hub model has been fetched. */
Model *quantized_model_new(Encoder *encoder, const Type *const *types, const char *path,
                           GError **error);

/* One tensor of it, with its weights as the type takes them. */
View *view_new_round_trip(Encoder *encoder, size_t tensor, const Type *type);
