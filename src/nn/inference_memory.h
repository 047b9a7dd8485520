/* The memory that llama.cpp takes to run a GGUF model, besides that file's weights. */
#pragma once

#include "export/export.h"

typedef struct {
    uint64_t context; /* tokens */
    const Type *cache_type;
    size_t blocks, caching_blocks, sliding_blocks; /* each is a subset of the one before */
    uint64_t cache;                                /* of keys and values */
    uint64_t state;                                /* of recurrent blocks */
    uint64_t compute; /* a generous estimate of the compute and output buffers */
    /* In system memory, and so not in the sum: b9222 clears a row of logits for each token of a
     * text that it embeds. */
    uint64_t unused_logits;
    uint64_t projector, projector_compute; /* the mmproj file, and an estimate of its buffers */
    /* An encoder has no cache. Most load no output layer. */
    bool is_encoder, lacks_output;
    bool whole_text;     /* a text is one batch, since its tokens see those after them */
    bool has_two_stacks; /* an encoder and a decoder, as in T5 */
    bool experts_apart;  /* the experts stay in system memory, and are multiplied there */
} InferenceMemory;

static inline uint64_t inference_memory_bytes(const InferenceMemory *memory)
{
    return memory->cache + memory->state + memory->compute + memory->projector +
           memory->projector_compute;
}

/* The context to plan for where the user names none. */
uint64_t inference_memory_default_context(const Export *export);

/* Completes an InferenceMemory that has its context, cache_type and experts_apart. The sizes come
 * from the network's graphs, and no weight is read. */
bool inference_memory_find(const Export *export, InferenceMemory *memory, GPtrArray *warnings,
                           GError **error);

/* What --fit leaves free of a memory, for the GPU's driver and the desktop. */
uint64_t inference_memory_margin(uint64_t memory);
/* The least memory that holds so many bytes beside its margin. */
uint64_t inference_memory_with_margin(uint64_t bytes);

/* The flags that make llama-server take just that memory, as a new string. With two stacks they are
 * llama-completion's, since the server never runs the encoder. */
char *inference_memory_flags(const InferenceMemory *memory);
