/* --reuse: the tensors of an earlier output that a new one can copy.
 *
 * A file's bytes cannot say what they were made from, or one plan would not give the same bytes
 * everywhere. So each finished file of weights gets a label, in an extended attribute: the origin
 * of its fingerprint, and a stamp by which a later change to the file shows. A tensor is copied if
 * the labels are intact and have the new output's origin, and if its parts have the same names,
 * types and shapes. */
#pragma once

#include "job/output/fingerprint.h"

/* For a file that is complete. Where the file system takes no label, the file goes without. */
void reuse_label(int descriptor, Digest origin);

typedef struct Reuse Reuse;

/* Opens the plan's OPTION_REUSE. One that does not serve gives a warning, and no tensors. */
Reuse *reuse_open(const FileMap *map, Digest origin, GPtrArray *warnings, GError **error);
void reuse_free(Reuse *reuse);

/* The old parts of a tensor, MAX_PARTS of them as in a StoredLayer; NULL if it is made anew. */
const StoredPart *reuse_parts(const Reuse *reuse, size_t tensor);
