/* What a model is for, where that is not to generate text: to embed, to classify or to rerank. */
#pragma once

#include "export/gguf/model_card.h"
#include "export/gguf/tokenizer/vocabulary.h"

#define GGUF_CLASSIFIER "cls.output.weight"
#define GGUF_RERANK_TEMPLATE "rerank"

/* Numbered as in llama.cpp. */
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_CLS, POOLING_LAST, POOLING_RANK } Pooling;

typedef struct {
    Pooling pooling;
    const Tensor *classifier; /* a sequence classifier's head, or NULL */
    /* For a reranker that scores by two tokens' logits. An id is NO_TOKEN if no file gives it. */
    bool reranks;
    bool assumes_prompt; /* nothing says that the model was trained on the usual one */
    int64_t true_token, false_token;
} ModelTask;

/* Refuses what llama.cpp would leave out of the model's result. */
bool task_find(ModelTask *task, Export *export, const Architecture *architecture,
               const ModelCard *card, GError **error);

/* Comes after the tensors and the tokenizer. */
bool task_export(const ModelTask *task, Export *export, const Architecture *architecture,
                 const Vocabulary *vocabulary, GError **error);

/* Whether a GGUF's result is an embedding or a score. */
bool task_is_pooled(const GgufMetadata *metadata);
