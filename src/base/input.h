/* A file that is read by offset, from any thread. It is never mapped: a mapping counts as resident
 * memory, and crashes the program when the file shrinks. */
#pragma once

#include "base/status.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/stat.h>

/* What a thread may still download by reading remote files. */
typedef struct {
    uint64_t bytes;
    unsigned requests;
} ReadBudget;

/* How to read a file that is not on this machine. Its maker embeds this in one allocation. */
typedef struct InputRemote InputRemote;
struct InputRemote {
    bool (*read)(const InputRemote *remote, uint64_t offset, void *buffer, size_t size,
                 ReadBudget *budget, GError **error);
};

typedef struct Input Input;

/* Looks at what has been read from a file on this machine, and may fail the read. Its maker embeds
 * this in one allocation. */
typedef struct InputCheck InputCheck;
struct InputCheck {
    bool (*run)(InputCheck *check, const Input *input, uint64_t offset, const void *bytes,
                size_t size, GError **error);
};

struct Input {
    char *path;
    atomic_int descriptor; /* -1 while the file is remote */
    uint64_t size;
    struct stat identity; /* as it was on opening */
    char *checksum;       /* of the contents, where it is known without reading them; or NULL */
    InputRemote *remote;  /* or NULL */
    InputCheck *check;    /* or NULL */
};

/* Refuses anything but a regular file. */
Input *input_open(const char *path, GError **error);
void input_close(Input *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_close)

/* Takes `remote`. `name` stands for the path in messages. */
Input *input_new_remote(const char *name, uint64_t size, InputRemote *remote);
static inline bool input_is_remote(const Input *input)
{
    return input->descriptor < 0;
}
/* Switches a remote input to a local copy, even while other threads read. */
bool input_make_local(Input *input, const char *path, GError **error);

/* Charges the calling thread's remote reads to the budget, until the thread passes NULL. */
void input_set_budget(ReadBudget *budget);
/* Charges one request to the budget, which may be NULL, or fails with STATUS_OVER_BUDGET. */
bool read_budget_spend(ReadBudget *budget, uint64_t bytes, GError **error);

/* Reads exactly `size` bytes; a file that ends sooner is an error. */
bool input_read(const Input *input, uint64_t offset, void *buffer, size_t size, GError **error);
/* Likewise, without the input's check. */
bool input_read_unchecked(const Input *input, uint64_t offset, void *buffer, size_t size,
                          GError **error);

/* The whole of a file of at most `limit` bytes. A NUL follows the data. */
GBytes *input_read_all(const char *path, uint64_t limit, GError **error);

/* Whether a file on this machine has been written to since it was opened. */
bool input_has_changed(const Input *input);

/* Whether `path` is this file, by whatever name or link. */
bool input_is_at(const Input *input, const char *path);
