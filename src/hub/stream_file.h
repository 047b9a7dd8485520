/* A file on the hub, cut into the pieces that a stream fetches, holds and drops. */
#pragma once

#include "base/digest.h"
#include "base/input.h"
#include "hub/listing.h"

typedef enum {
    PIECE_ABSENT,
    PIECE_REQUESTED,
    PIECE_UNREAD, /* it is here, and some of it has not been read */
    PIECE_CONSUMED
} PieceState;

/* Some or all of one tensor, or of the header. */
typedef struct {
    uint64_t offset;
    size_t size;
    size_t padding; /* at its end, which no one reads */
    size_t tensor;  /* the same for the pieces of one */

    PieceState state;
    char *bytes;
    size_t unread;
    unsigned requests; /* so far */
    unsigned waiters;  /* threads that it must stay for */
    GList link;        /* among those of its state, from the longest unused */

    bool was_read; /* by the job, and not only for the checksum */
    bool was_seen; /* its bytes have been here, and `digest` is theirs */
    Digest digest;
} StreamPiece;

typedef struct {
    const HubFile *file;
    GArray *pieces;   /* in order; they cover the file */
    char *signed_url; /* see HubRange */

    /* The file's checksum, which takes the pieces in order. */
    GChecksum *checksum;
    StreamPiece *unhashed; /* the first that it has not taken */
    bool is_hashing;       /* some thread is at it */
    bool was_read;
} StreamFile;

/* For a remote input in either container. No piece is longer than `longest`. */
StreamFile *stream_file_new(const Input *input, size_t longest, GError **error);
void stream_file_free(StreamFile *pieces);

/* Whether the bytes are the same as whenever the piece was seen before, so that the file's checksum
 * stands for every copy of it. */
bool piece_matches(StreamPiece *piece, const void *bytes);

/* Whether the checksum should go on to `wanted`, though the pieces on the way must be fetched for
 * it alone. Those that the job has read must be fetched again once they are dropped, and those
 * that it has yet to read would be fetched twice; so it goes on once the first outweigh the second,
 * and have outgrown `memory`. */
bool stream_file_should_catch_up(const StreamFile *pieces, const StreamPiece *wanted,
                                 uint64_t memory);

/* The one that holds a byte of the file. */
StreamPiece *stream_file_find(const StreamFile *pieces, uint64_t offset);

static inline StreamPiece *stream_file_end(const StreamFile *pieces)
{
    return &g_array_index(pieces->pieces, StreamPiece, pieces->pieces->len);
}
