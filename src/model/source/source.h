/* The steps that model_open takes for each kind of source, and those that they share. */
#pragma once

#include "container/container.h"
#include "container/header.h"
#include "model/model.h"

/* Each fills a new model, all but model_finish. */
bool source_open_gguf(Model *model, const char *path, GError **error);
/* `file` names the set of files to open; if it is NULL, the folder's contents decide. */
bool source_open_safetensors(Model *model, const char *folder, const char *file, GError **error);

/* Fails where the process may not hold this many files open. */
bool source_check_file_count(const Model *model, size_t count, GError **error);

/* Opens one file of the model, which keeps it open, and reads its header. */
Header *source_read_header(Model *model, const char *path, ContainerId expected, GError **error);

bool source_add_tensor(Model *model, const Header *header, const StoredTensor *tensor,
                       GError **error);

/* Fails for a file that is in neither container. */
bool source_identify(const Input *input, ContainerId *container, GError **error);
