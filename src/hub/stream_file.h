/* A file on the hub, cut into the pieces that a stream fetches, holds and drops. */
#pragma once

#include "base/checksum.h"
#include "base/input.h"
#include "hub/listing.h"

typedef enum {
    PIECE_ABSENT,
    PIECE_REQUESTED,
    PIECE_UNREAD, /* in memory, and not yet read to its end */
    PIECE_CONSUMED
} PieceState;

/* Some or all of one tensor, or of the header. */
typedef struct {
    uint64_t offset;
    size_t size;
    size_t padding; /* bytes at its end that belong to no tensor */
    size_t tensor;  /* shared by the pieces of one tensor; 0 for the header */

    PieceState state;
    char *bytes;
    size_t unread;
    unsigned requests; /* how often it has been requested */
    unsigned waiters;  /* threads that need it to stay in memory */
    GList link;        /* in the LRU queue of its state */

    bool was_read; /* by the job, and not only for the checksum */
    bool was_seen; /* it has arrived before, with this `digest` */
    Digest digest;
} StreamPiece;

typedef struct {
    const HubFile *file;
    GArray *pieces;   /* in order; they cover the file */
    char *signed_url; /* see HubRange */

    /* The file's checksum, which takes the pieces in order. */
    GChecksum *checksum;
    StreamPiece *unhashed; /* the first piece that the checksum lacks */
    bool is_hashing;       /* a thread is advancing the checksum */
    bool was_read;
} StreamFile;

/* Cuts a remote GGUF or safetensors file into pieces of at most `longest` bytes. */
StreamFile *stream_file_new(const Input *input, size_t longest, GError **error);
void stream_file_free(StreamFile *file);

/* Whether a piece's bytes are those of its earlier fetches, so that the file's checksum covers
 * every copy of it. */
bool piece_matches(StreamPiece *piece, const void *bytes);

/* Whether to advance the checksum to `wanted` now, although absent pieces on the way must be
 * fetched for it alone. Waiting means fetching again the pieces that the job has read, once they
 * are dropped; advancing means fetching twice those that the job has yet to read. So it advances
 * once the read bytes outweigh the absent ones and exceed `memory`. */
bool stream_file_should_catch_up(const StreamFile *file, const StreamPiece *wanted,
                                 uint64_t memory);

/* The piece that holds the byte at `offset`. */
StreamPiece *stream_file_find(const StreamFile *file, uint64_t offset);

static inline StreamPiece *stream_file_end(const StreamFile *file)
{
    return &g_array_index(file->pieces, StreamPiece, file->pieces->len);
}
