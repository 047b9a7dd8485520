/* Results kept under XDG_CACHE_HOME, in a folder for each kind and named by what decides them. */
#pragma once

#include "export/export.h"

/* Starts a key with the release and `version`, which names the result's layout and method. */
GChecksum *cache_key_new(const char *version);
/* By its contents if it is small, and else by its identity and some samples. */
void cache_key_add_file(GChecksum *key, const Input *input);
/* Its files, and how strongly LoRAs were merged. */
void cache_key_add_model(GChecksum *key, const Model *model);
/* All that decides what a GGUF-side export computes. It reads a row of each tensor. */
bool cache_key_add_export(GChecksum *key, const Export *export, GError **error);

/* A new string. */
char *cache_path(const char *kind, GChecksum *key);
/* Removes the oldest results of that path's kind, past `most`. */
void cache_trim(const char *path, unsigned most);
/* Stores a result with its checksum after it, as checksum.h has it, and trims its kind. */
bool cache_store(const char *path, const void *contents, size_t size, unsigned most,
                 GError **error);
/* What cache_store was given; NULL if that is missing, damaged or longer than `limit`. */
GBytes *cache_load(const char *path, size_t limit);
