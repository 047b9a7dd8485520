/* What the tests of files share: a folder that lasts for one test, and a check of errors. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "container/gguf/write.h"

/* A test that runs inside a new, empty folder. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

void scratch_write(const char *path, const void *data, size_t size);
void scratch_write_text(const char *path, const char *text);

/* The data is `size` bytes, or zeros if `data` is NULL. */
void scratch_write_safetensors(const char *path, const char *header, const void *data, size_t size);

/* Places the tensors. `data` has a pointer for each, or is NULL for zeros. */
void scratch_write_gguf(const char *path, const GgufMetadata *metadata, StoredTensor *tensors,
                        size_t count, const void *const *data);

/* Overwrites part of a file. */
void scratch_patch(const char *path, uint64_t offset, const void *data, size_t size);

/* Fails the test unless the error is set and its message holds `words`; then clears it. */
void assert_error_says(GError **error, const char *words);

/* Gives every tensor its offset in a GGUF file, and returns the size of the file. */
uint64_t scratch_place(const GgufMetadata *metadata, StoredTensor *tensors, size_t count);
