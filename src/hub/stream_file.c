#include "hub/stream_file.h"

#include "container/container.h"
#include "hub/range_cache.h"

static int compare_offsets(const void *one, const void *other)
{
    const StoredTensor *a = one, *b = other;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Appends the pieces of one tensor, whose bytes from `data_end` on are padding. */
static void cut(GArray *pieces, uint64_t start, uint64_t data_end, uint64_t end, size_t longest)
{
    size_t tensor = pieces->len;
    for (uint64_t at = start; at < end; at += longest) {
        uint64_t piece_end = MIN(at + longest, end);
        StreamPiece piece = {.offset = at,
                             .size = piece_end - at,
                             .padding = piece_end - CLAMP(data_end, at, piece_end),
                             .tensor = tensor};
        g_array_append_val(pieces, piece);
    }
}

/* Hashes the header from the range cache, so that the checksum covers the very bytes that were
 * parsed. */
static bool hash_header(StreamFile *file, const Input *input, GError **error)
{
    for (; file->unhashed < stream_file_end(file) && file->unhashed->tensor == 0;
         file->unhashed++) {
        const StreamPiece *piece = file->unhashed;
        g_autofree guchar *bytes = g_malloc(piece->size);
        if (!input_read(input, piece->offset, bytes, piece->size, error))
            return false;
        g_checksum_update(file->checksum, bytes, (gssize)piece->size);
    }
    return true;
}

StreamFile *stream_file_new(const Input *input, size_t longest, GError **error)
{
    const Container *container;
    if (!identify_container(input, &container, error))
        return NULL;
    if (!container) {
        status_fail(error, "%s: has changed since it was opened; run it again", input->path);
        return NULL;
    }
    g_autoptr(Header) header = container->read_header(input, error);
    if (!header)
        return NULL;
    g_array_sort(header->tensors, compare_offsets);

    GArray *all = g_array_new(FALSE, FALSE, sizeof(StreamPiece));
    uint64_t start = 0, data_end = 0;
    for (size_t i = 0; i < header->tensors->len; i++) {
        const StoredTensor *tensor = header_tensor(header, i);
        if (stored_tensor_bytes(tensor) == 0)
            continue;
        cut(all, start, data_end, tensor->offset, longest);
        start = tensor->offset;
        data_end = start + stored_tensor_bytes(tensor);
    }
    cut(all, start, data_end, input->size, longest);

    StreamFile *file = g_new(StreamFile, 1);
    *file = (StreamFile){.file = hub_file_of(input),
                         .pieces = all,
                         .checksum = hub_file_start_checksum(hub_file_of(input)),
                         .unhashed = &g_array_index(all, StreamPiece, 0)};
    if (hash_header(file, input, error))
        return file;
    stream_file_free(file);
    return NULL;
}

bool piece_matches(StreamPiece *piece, const void *bytes)
{
    Digest digest = digest_of(bytes, piece->size);
    if (piece->was_seen)
        return digest_equal(piece->digest, digest);
    piece->was_seen = true;
    piece->digest = digest;
    return true;
}

bool stream_file_should_catch_up(const StreamFile *file, const StreamPiece *wanted, uint64_t memory)
{
    uint64_t read = 0, skipped = 0;
    for (const StreamPiece *piece = file->unhashed; piece < wanted; piece++) {
        if (piece->was_read)
            read += piece->size;
        else if (piece->state == PIECE_ABSENT)
            skipped += piece->size;
    }
    return skipped == 0 || (read >= skipped && read > memory);
}

void stream_file_free(StreamFile *file)
{
    for (guint i = 0; i < file->pieces->len; i++)
        g_free(g_array_index(file->pieces, StreamPiece, i).bytes);
    g_array_unref(file->pieces);
    g_free(file->signed_url);
    g_checksum_free(file->checksum);
    g_free(file);
}

StreamPiece *stream_file_find(const StreamFile *file, uint64_t offset)
{
    StreamPiece *low = &g_array_index(file->pieces, StreamPiece, 0), *high = stream_file_end(file);
    while (high - low > 1) {
        StreamPiece *middle = low + (high - low) / 2;
        if (middle->offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}
