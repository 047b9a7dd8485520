/* Models that do not generate text: embedding models, classifiers and rerankers. */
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
    bool assumes_prompt; /* nothing confirms that it was trained on Qwen3-Reranker's prompt */
    int64_t true_token, false_token;
} ModelTask;

/* Finds a folder's task. Refuses a model with a module or a pooling that llama.cpp would leave
 * out. */
bool task_find(ModelTask *task, Export *export, const Architecture *architecture,
               const ModelCard *card, GError **error);

/* Adds the task's keys and its classifier. Call it after the tensors and the tokenizer. */
bool task_export(const ModelTask *task, Export *export, const Architecture *architecture,
                 const Vocabulary *vocabulary, GError **error);

/* Whether a GGUF's result is an embedding or a score. */
bool task_is_pooled(const GgufMetadata *metadata);
