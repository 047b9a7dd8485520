/* What a model is for, which decides the engines and the command that suit it. */
#pragma once

#include "plan/layout/layout.h"

typedef enum {
    MODEL_KIND_CHAT,       /* a GGUF that generates text, and has a chat template */
    MODEL_KIND_TEXT,       /* any other model that generates text */
    MODEL_KIND_EMBEDDING,  /* it pools its hidden states into a vector */
    MODEL_KIND_RERANKER,   /* it gives a query and a document one score */
    MODEL_KIND_CLASSIFIER, /* it scores each of several labels */
    MODEL_KIND_ENCODER,    /* it has neither a head nor a stated pooling */
    MODEL_KIND_OTHER
} ModelKind;

ModelKind model_kind(const Layout *layout);
const char *model_kind_name(ModelKind kind);
