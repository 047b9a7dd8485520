/* The tokens that a tokenizer puts around every text. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

typedef enum { FRAME_BEFORE, FRAME_AFTER, FRAME_ENDS } FrameEnd;

typedef struct {
    int64_t outermost[FRAME_ENDS]; /* or NO_TOKEN */
    size_t counts[FRAME_ENDS];     /* of those that a post-processor adds */
} AddedTokenFrame;

/* `bos` and `eos` are the tokens that the files name so. A mistake is left in the settings. */
AddedTokenFrame frame_find(const Vocabulary *vocabulary, int64_t bos, int64_t eos);
