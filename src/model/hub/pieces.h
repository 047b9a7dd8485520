/* A file on the hub, cut into the pieces that a stream fetches, holds and drops. */
#pragma once

#include "base/input.h"
#include "model/hub/listing.h"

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
} Piece;

typedef struct {
    const HubFile *file;
    GArray *pieces; /* in order; they cover the file */
    char *shortcut; /* see HubRange */
} Pieces;

/* For a remote input in either container. No piece is longer than `longest`. */
Pieces *pieces_new(const Input *input, size_t longest, GError **error);
void pieces_free(Pieces *pieces);

/* The one that holds a byte of the file. */
Piece *pieces_find(const Pieces *pieces, uint64_t offset);

static inline Piece *pieces_end(const Pieces *pieces)
{
    return &g_array_index(pieces->pieces, Piece, pieces->pieces->len);
}
