#include "base/input.h"

#include "base/path.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static _Thread_local ReadBudget *thread_budget;

Input *input_open(const char *path, GError **error)
{
    g_autoptr(Input) input = g_new0(Input, 1);
    input->path = g_strdup(path);
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input->descriptor < 0 || fstat(input->descriptor, &input->identity) != 0) {
        status_errno(error, "%s: cannot open", path);
        return NULL;
    }
    if (!S_ISREG(input->identity.st_mode)) {
        status_fail(error, "%s: is a %s; name a regular file", path,
                    S_ISDIR(input->identity.st_mode) ? "folder" : "pipe or device");
        return NULL;
    }
    input->size = (uint64_t)input->identity.st_size;
    return g_steal_pointer(&input);
}

void input_close(Input *input)
{
    if (!input)
        return;
    if (input->descriptor >= 0)
        close(input->descriptor);
    g_free(input->remote);
    g_free(input->check);
    g_free(input->checksum);
    g_free(input->path);
    g_free(input);
}

Input *input_new_remote(const char *name, uint64_t size, InputRemote *remote)
{
    Input *input = g_new(Input, 1);
    *input = (Input){.path = g_strdup(name), .descriptor = -1, .size = size, .remote = remote};
    return input;
}

bool input_make_local(Input *input, const char *path, GError **error)
{
    g_autoptr(Input) copy = input_open(path, error);
    if (!copy)
        return false;
    input->identity = copy->identity;
    input->descriptor = atomic_exchange(&copy->descriptor, -1);
    return true;
}

void input_set_budget(ReadBudget *budget)
{
    thread_budget = budget;
}

bool read_budget_spend(ReadBudget *budget, uint64_t bytes, GError **error)
{
    if (!budget)
        return true;
    if (budget->requests == 0 || bytes > budget->bytes) {
        status_set(error, STATUS_OVER_BUDGET, "needs too much of a file that is not downloaded");
        return false;
    }
    budget->requests--;
    budget->bytes -= bytes;
    return true;
}

static bool refuse_short(const Input *input, GError **error)
{
    return status_fail(error, "%s: the file is cut short; copy or download it again", input->path);
}

bool input_read_unchecked(const Input *input, uint64_t offset, void *buffer, size_t size,
                          GError **error)
{
    if (input_is_remote(input)) {
        if (offset > input->size || size > input->size - offset)
            return refuse_short(input, error);
        return input->remote->read(input->remote, offset, buffer, size, thread_budget, error);
    }
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(input->descriptor, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return refuse_short(input, error);
        if (got < 0 && errno != EINTR)
            return status_errno(error, "%s: cannot read", input->path);
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

bool input_read(const Input *input, uint64_t offset, void *buffer, size_t size, GError **error)
{
    if (!input_read_unchecked(input, offset, buffer, size, error))
        return false;
    return !input->check || input_is_remote(input) ||
           input->check->run(input->check, input, offset, buffer, size, error);
}

GBytes *input_read_all(const char *path, uint64_t limit, GError **error)
{
    g_autoptr(Input) input = input_open(path, error);
    if (!input)
        return NULL;
    if (input->size > limit) {
        status_fail(error, "%s: is %s, past the limit of %s for such a file; check the path", path,
                    text_bytes(input->size).text, text_bytes(limit).text);
        return NULL;
    }
    g_autofree char *data = g_malloc(input->size + 1);
    if (!input_read(input, 0, data, input->size, error))
        return NULL;
    data[input->size] = '\0';
    return g_bytes_new_take(g_steal_pointer(&data), input->size);
}

bool input_has_changed(const Input *input)
{
    struct stat now;
    if (input->remote || fstat(input->descriptor, &now) != 0)
        return false;
    FileStamp before = path_stamp_written(&input->identity), after = path_stamp_written(&now);
    return memcmp(&before, &after, sizeof before) != 0;
}

bool input_is_at(const Input *input, const char *path)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == input->identity.st_dev &&
           other.st_ino == input->identity.st_ino;
}
