/* Models that do not generate text: embedding models, classifiers and rerankers. */
#pragma once

#include "export/gguf/dense_modules.h"
#include "export/gguf/model_card.h"
#include "export/gguf/pooling.h"
#include "export/gguf/tokenizer/vocabulary.h"

#define GGUF_CLASSIFIER "cls.output.weight"
#define GGUF_OTHER_FORMAT "choose another format, as with --type int8"
#define GGUF_RERANK_TEMPLATE "rerank"

typedef struct {
    Pooling pooling;
    const Tensor *classifier; /* a sequence classifier's last matrix, or NULL */
    bool scores_pairs;        /* an encoder's classifier is known to read a query and a document */
    bool only_body;           /* nothing that follows the pooling is exported */
    const char *dense_folders[MAX_DENSE_MODULES]; /* which the export keeps */
    size_t dense_count;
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

/* Whether a GGUF's architecture is an encoder's; and whether its tokens attend to later ones, as
 * those of an encoder or of a bidirectional decoder do. */
bool task_is_encoder(const GgufMetadata *metadata);
bool task_is_bidirectional(const GgufMetadata *metadata);

/* Whether a GGUF's result is not the next token's logits, but comes from one vector for the whole
 * text. A reranker that answers "yes" or "no" scores by its logits. */
bool task_is_pooled(const GgufMetadata *metadata);
