/* What a container's header says, and the checks that every container's reader applies to it. */
#pragma once

#include "base/input.h"
#include "container/gguf/metadata.h"
#include "container/stored_tensor.h"

#include <jansson.h>

typedef struct {
    const Input *input;
    GArray *tensors;        /* of StoredTensor, in the header's order */
    GStringChunk *names;    /* what the tensors' names point into */
    GgufMetadata *metadata; /* NULL for safetensors */
    json_t *notes;          /* safetensors' __metadata__, all strings; or NULL */
} Header;

Header *header_new(const Input *input);
void header_free(Header *header);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Header, header_free)

static inline const StoredTensor *header_tensor(const Header *header, size_t index)
{
    return &g_array_index(header->tensors, StoredTensor, index);
}

static inline uint64_t stored_tensor_bytes(const StoredTensor *tensor)
{
    return type_bytes(tensor->type, shape_elements(&tensor->shape));
}

/* Fails, saying that the file is corrupt and how. */
#define header_corrupt(input, error, format, ...)                                                  \
    status_fail(                                                                                   \
        error,                                                                                     \
        "%s: " format                                                                              \
        "; the file is corrupt or was written wrongly, so write it again or use another copy",     \
        (input)->path, __VA_ARGS__)

/* Fails where `amount` is past `limit`. `what` is a plural: "tensors". */
bool header_check_limit(const Input *input, const char *what, uint64_t amount, uint64_t limit,
                        GError **error);

/* Checks a tensor's name and returns the header's copy of it. */
const char *header_keep_name(Header *header, const char *name, size_t length, GError **error);

/* Checks the shape. The offset counts from the start of the data until header_finish. */
bool header_add(Header *header, const StoredTensor *tensor, GError **error);

typedef enum { HEADER_PADDED, HEADER_PACKED } HeaderSpacing;

/* Makes the offsets count from the start of the file, and checks that the tensors lie inside it
 * without overlapping. Packed ones must also fill it. */
bool header_finish(Header *header, uint64_t data_start, HeaderSpacing spacing, GError **error);
