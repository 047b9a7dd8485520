/* A file on the hub, cut into the pieces that a stream fetches, holds and drops. */
#pragma once

#include "base/digest.h"
#include "base/input.h"
#include "hub/listing.h"

typedef enum {
    PIECE_ABSENT,
    PIECE_ORDERED,
    PIECE_UNREAD, /* it is here, and some of it has not been read */
    PIECE_SPENT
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
    unsigned orders;  /* so far */
    unsigned waiters; /* threads that it must stay for */
    GList link;       /* among those of its state, from the longest unused */

    bool was_read; /* by the job, and not only for the checksum */
    bool was_seen; /* its bytes have been here, and `digest` is theirs */
    Digest digest;
} Piece;

typedef struct {
    const HubFile *file;
    GArray *pieces; /* in order; they cover the file */
    char *shortcut; /* see HubRange */

    /* The file's checksum, which takes the pieces in order. */
    GChecksum *checksum;
    Piece *unhashed; /* the first that it has not taken */
    bool is_hashing; /* some thread is at it */
    bool was_read;
} Pieces;

/* For a remote input in either container. No piece is longer than `longest`. */
Pieces *pieces_new(const Input *input, size_t longest, GError **error);
void pieces_free(Pieces *pieces);

/* Whether the bytes are the same as whenever the piece was seen before, so that the file's checksum
 * stands for every copy of it. */
bool piece_matches(Piece *piece, const void *bytes);

/* Whether the checksum should go on to `wanted`, though the pieces on the way must be fetched for
 * it alone. Those that the job has read must be fetched again once they are dropped, and those
 * that it has yet to read would be fetched twice; so it goes on once the first outweigh the second,
 * and have outgrown `memory`. */
bool pieces_should_catch_up(const Pieces *pieces, const Piece *wanted, uint64_t memory);

/* The one that holds a byte of the file. */
Piece *pieces_find(const Pieces *pieces, uint64_t offset);

static inline Piece *pieces_end(const Pieces *pieces)
{
    return &g_array_index(pieces->pieces, Piece, pieces->pieces->len);
}
