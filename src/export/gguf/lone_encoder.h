/* A text encoder in a safetensors file of its own, whose config follows from its tensors' shapes
 * (data/lone_encoders.json). */
#pragma once

#include "model/model.h"

/* The source as if it lay in a folder with that config.json. It borrows all else from the source.
 */
typedef struct {
    Model model;
} LoneEncoder;

/* Leaves `encoder` all zeros if the source is no such file. */
bool lone_encoder_open(LoneEncoder *encoder, const Model *source, GError **error);
void lone_encoder_clear(LoneEncoder *encoder);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LoneEncoder, lone_encoder_clear)
