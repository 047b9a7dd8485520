/* Tells what a file is from its first bytes, whatever its name says. */
#pragma once

#include "base/input.h"

typedef enum { CONTAINER_UNKNOWN, CONTAINER_GGUF, CONTAINER_SAFETENSORS } ContainerId;

/* Fails, saying what to do instead, for what people mistake for weights: an empty file, a
 * placeholder or a PyTorch pickle. */
bool identify_container(const Input *input, ContainerId *container, GError **error);

/* Fails for a Git LFS pointer or a web page, which bad downloads leave under a file's name. */
bool identify_refuse_placeholder(const char *path, const char *start, size_t size, GError **error);

/* Always fails. */
bool identify_refuse_pickle(const char *path, GError **error);
