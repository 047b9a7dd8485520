/* The steps by which model_open reads a source. */
#pragma once

#include "container/container.h"
#include "container/header.h"
#include "formats/parts.h"
#include "model/model.h"

/* Each fills a new model, which model_open then finishes. */
bool source_open_gguf(Model *model, const char *path, GError **error);
/* `file` names the set of files to open; if it is NULL, the folder's contents decide. */
bool source_open_safetensors(Model *model, const char *folder, const char *file, GError **error);

/* Fails where the process may not hold this many files open. */
bool source_check_file_count(const Model *model, size_t count, GError **error);

/* Opens one file of the model, which keeps it open, and reads its header. */
Header *source_read_header(Model *model, const char *path, const Container *expected,
                           GError **error);

/* Adds a safetensors source's tensors to the model, and removes the quantization keys from its
 * config. The parts of each quantized layer become one tensor. Refuses codes that no format
 * decodes. */
bool quantized_layers_add_all(Model *model, PartTable *table, GError **error);

/* Corrects, with a warning, each size in model->config that the tensors settle otherwise. */
void stale_sizes_correct(Model *model);
