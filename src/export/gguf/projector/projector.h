/* A multimodal model's projector: the GGUF file, beside the text model's, from which llama.cpp runs
 * the vision and audio encoders and the layers that map their outputs to the text's embeddings. */
#pragma once

#include "export/export.h"

typedef struct {
    /* Of the source's tensors that belong to the encoders; all zeros if it has only text. */
    size_t tensors;
    uint64_t weights;
    bool has_audio;
    bool adapted; /* a LoRA changed some */

    /* If there are such tensors: the file's export, or else why there is none. */
    Export *export;
    GError *problem;
    /* An estimate of llama.cpp's compute buffers for the largest input. Unless `image_tokens` is 0,
     * that is an image of so many tokens, and llama.cpp must be told to take none larger. */
    uint64_t compute;
    uint32_t image_tokens;
} Projector;

/* For the GGUF export of a model. The caller owns `export` and `problem`. */
Projector projector_find(const Export *text);

/* The warning for a projector that has a problem, with the way round it, as a new string. */
char *projector_describe_loss(const Projector *projector, const Model *model);
