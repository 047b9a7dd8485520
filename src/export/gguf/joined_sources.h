/* The members of a tensor's rule that make one matrix of several in the source. Each is like
 * source_tensors_find. */
#pragma once

#include "export/gguf/source_tensors.h"

/* "shards": a table that is stored whole, or as numbered runs of its rows. It may have more rows
 * than `shape`, as padding. */
bool joined_sources_find_shards(const SourceTensors *sources, const json_t *rule, uint32_t block,
                                const Shape *shape, ExportTensor *found, GError **error);

/* "beside": a second matrix of that shape, whose columns follow those of the source. */
bool joined_sources_find_pair(const SourceTensors *sources, const json_t *rule, uint32_t block,
                              const Shape *shape, ExportTensor *found, GError **error);
