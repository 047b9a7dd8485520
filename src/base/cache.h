/* The store for results that spare a later run some work. An entry is the file
 *
 *     $XDG_CACHE_HOME/quantplan/KIND/KEY
 *
 * where KEY is a hash of all that decides the result. The file holds the result and then its
 * Digest. It appears whole, by a rename, and one whose digest disagrees counts as missing. */
#pragma once

#include "base/checksum.h"

/* Starts a key with the release and `version`, which names the result's layout and method. */
GChecksum *cache_key_new(const char *version);
void cache_key_add(GChecksum *key, const void *bytes, size_t size);
void cache_key_add_text(GChecksum *key, const char *text);
/* Small files count by their contents, and large ones by their identity and some samples. */
void cache_key_add_files(GChecksum *key, const Input *const *files, size_t count);
void cache_key_add_file(GChecksum *key, const Input *file);

/* New strings: the folder of a kind's entries, and the path of one, which closes the key. */
char *cache_folder(const char *kind);
char *cache_path(const char *kind, GChecksum *key);

/* Stores an entry, and removes the oldest of its kind past `max_entries`. Failing is no error,
 * since the result can be computed again: it adds a warning about `what`, unless `warnings` is
 * NULL. */
bool cache_store(const char *path, const void *contents, size_t size, unsigned max_entries,
                 const char *what, GPtrArray *warnings);
/* The same for the first `size` bytes of a working file, without a warning. */
void cache_store_file(const char *path, const Spill *contents, uint64_t size, unsigned max_entries);

/* An entry's contents; NULL if it is missing, corrupt or longer than `limit`. An entry that is too
 * large for memory is opened with checksum_open_intact. */
GBytes *cache_load(const char *path, size_t limit);
