/* The table of containers: the kinds of file that hold tensors. Each is a header, which has the
 * metadata and an entry for each tensor, followed by the tensors' data. A file's size is
 *
 *     data_start(metadata, totals) + totals.data_bytes
 *
 * where the totals are sums over its tensors, so a layout knows it without building the header. */
#pragma once

#include "container/header.h"

/* What a header holds beside its entries. Each container reads its own member. */
typedef struct {
    const GgufMetadata *gguf;
    const json_t *notes; /* safetensors' __metadata__, or NULL */
} HeaderMetadata;

typedef struct {
    size_t entries;
    uint64_t entry_bytes; /* the sum of name_bytes(layer) + entry_bytes(part) */
    uint64_t data_bytes;  /* the sum of container_padded(part_bytes(part)) */
} HeaderTotals;

typedef struct {
    const char *name;          /* for messages */
    const char *suffix;        /* of a file's name */
    const char *reserved_name; /* that no tensor can have, or NULL */
    unsigned padding;          /* each tensor's data is padded to a multiple of this many bytes */
    /* The header has the hyperparameters and the vocabulary, so no config.json goes with it. */
    bool describes_model;
    /* Shards lie side by side and record their own numbers. If not, they need a folder's index. */
    bool self_indexed;
    bool (*holds)(const Type *type);

    /* Whether a file starts like this. `start` has 8 bytes or more, which are zeros past `size`. */
    bool (*recognises)(const char *start, size_t size);
    /* The input must outlive the result. */
    Header *(*read_header)(const Input *input, GError **error);

    /* A part's entry takes name_bytes of its layer's name, and entry_bytes for the rest. */
    size_t (*name_bytes)(const char *layer);
    size_t (*entry_bytes)(const Part *part);
    uint64_t (*data_start)(HeaderMetadata metadata, HeaderTotals totals);
    /* Gives the tensors their offsets, and returns the `data_start` bytes that precede them. */
    GBytes *(*write_header)(HeaderMetadata metadata, StoredTensor *tensors, size_t count,
                            uint64_t data_start);

    /* The path of one of an output's shards, as a new string. `numbers` is "-00001-of-00003" or
     * empty. `output` is a file's path without numbers if `self_indexed`, or else a folder's. */
    char *(*shard_path)(const char *output, const char *numbers);
} Container;

extern const Container container_gguf, container_safetensors;

static inline uint64_t container_padded(const Container *container, uint64_t bytes)
{
    return (bytes + container->padding - 1) / container->padding * container->padding;
}

/* For a caller that needs a file of one kind: "GGUF" or "safetensors". */
const Container *container_named(const char *name);

/* Tells what a file is from its first bytes, whatever its name says; NULL if no container.
 * Fails, saying what to do instead, for what people mistake for weights: an empty file, a
 * placeholder or a PyTorch pickle. */
bool identify_container(const Input *input, const Container **container, GError **error);

/* Fails for a Git LFS pointer or a web page, which bad downloads leave under a file's name. */
bool identify_refuse_placeholder(const char *path, const char *start, size_t size, GError **error);

/* Always fails. */
bool identify_refuse_pickle(const char *path, GError **error);
