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
    uint64_t projector, projector_compute; /* the mmproj file, and an estimate of its buffers */
    /* An encoder has no cache, and computes a whole text at once. Most load no output layer. */
    bool is_encoder, lacks_output;
    bool experts_apart; /* the experts stay in system memory, and are multiplied there */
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

/* The flags that make llama-server take just that memory, as a new string. */
char *inference_memory_flags(const InferenceMemory *memory);
