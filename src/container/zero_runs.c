#include "container/zero_runs.h"

#include "container/tensor_name.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    PROBE_BYTES = 32,   /* that are looked at, at each end of a row */
    SAMPLE_BYTES = 256, /* that tell whether weights are dense, or zero */
    MIN_LIVE_BYTES = 16,
    MIN_RUN_BYTES = 4096, /* a page: nothing writes less */
    MAX_ROW_BYTES = 1 << 20,
    MIN_MATRICES = 2
};

typedef struct {
    uint64_t start, end;
    uint64_t row_bytes; /* 0 unless it is a matrix or has more dimensions */
    bool is_norm;
    unsigned block; /* a hash of its block's name */
} Extent;

typedef struct {
    InputCheck check;
    atomic_bool scanned; /* and found sound */
    atomic_bool blank;   /* several blocks, and nothing but zeros */
    size_t count;
    Extent tensors[]; /* in the file's order */
} Watch;

/* The bytes that have just been read. */
typedef struct {
    const Input *input;
    uint64_t offset;
    const char *bytes; /* NULL if there are none */
    size_t size;
} ReadWindow;

static bool all_zero(const char *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* Whether nine in ten 32-bit words are not zero, which chance or pruning does not put beside a run
 * of zeros. */
static bool is_dense(const char *bytes, size_t size)
{
    size_t words = size / sizeof(uint32_t), zeros = 0;
    for (size_t i = 0; i < words; i++)
        zeros += all_zero(bytes + i * sizeof(uint32_t), sizeof(uint32_t));
    return words > 0 && zeros * 10 <= words;
}

/* Applies a test to at most MIN_RUN_BYTES of the file. Bytes that cannot be read fail it, and are
 * reported by whatever needs them. */
static bool test_bytes(const ReadWindow *window, uint64_t offset, size_t size,
                       bool (*test)(const char *bytes, size_t size))
{
    if (window->bytes && offset >= window->offset && offset + size <= window->offset + window->size)
        return test(window->bytes + (offset - window->offset), size);
    char bytes[MIN_RUN_BYTES];
    return input_read_unchecked(window->input, offset, bytes, size, NULL) && test(bytes, size);
}

static bool refuse(const Input *input, uint64_t offset, GError **error)
{
    status_set(error, STATUS_CORRUPT,
               "%s: the file is incomplete: it has only zeros where weights should be, near byte "
               "%" PRIu64 " of %" PRIu64 "; let its download or copy finish, or get it again",
               input->path, offset, input->size);
    return false;
}

/* Whether a run of zeros starts (or, without `zeros_follow`, ends) in the middle of a dense row.
 * Pruned columns are told from that by the neighbouring row, which would have them too. */
static bool is_torn(const ReadWindow *window, const Extent *tensor, uint64_t row, bool zeros_follow)
{
    uint64_t length = tensor->row_bytes;
    bool has_neighbour = zeros_follow ? row > tensor->start : row + length < tensor->end;
    if (!has_neighbour)
        return false;
    uint64_t neighbour = zeros_follow ? row - length : row + length;
    uint64_t zero_end = zeros_follow ? length - PROBE_BYTES : 0;
    if (!test_bytes(window, neighbour + zero_end, PROBE_BYTES, is_dense))
        return false;

    g_autofree char *bytes = g_malloc(length);
    if (!input_read_unchecked(window->input, row, bytes, length, NULL))
        return false;
    size_t zeros = 0;
    while (zeros < length && bytes[zeros_follow ? length - 1 - zeros : zeros] == 0)
        zeros++;
    size_t live = MIN(length - zeros, SAMPLE_BYTES), dead = MIN(zeros, SAMPLE_BYTES);
    if (live < MIN_LIVE_BYTES)
        return false;
    if (zeros_follow) {
        size_t edge = length - zeros;
        return is_dense(bytes + edge - live, live) &&
               test_bytes(window, neighbour + edge, dead, is_dense) &&
               test_bytes(window, row + edge, MIN_RUN_BYTES, all_zero);
    }
    return row + zeros >= MIN_RUN_BYTES && is_dense(bytes + zeros, live) &&
           test_bytes(window, neighbour + zeros - dead, dead, is_dense) &&
           test_bytes(window, row + zeros - MIN_RUN_BYTES, MIN_RUN_BYTES, all_zero);
}

static bool check_rows(const ReadWindow *window, const Extent *tensor, GError **error)
{
    uint64_t length = tensor->row_bytes;
    if (length < 2 * PROBE_BYTES || length > MAX_ROW_BYTES)
        return true;
    uint64_t first = MAX(window->offset, tensor->start);
    uint64_t end = MIN(window->offset + window->size, tensor->end);
    /* A row may reach outside this read. Its other end is looked at only where the end that was
     * read is zero, so that sound weights cost no further read. */
    for (uint64_t row = first - (first - tensor->start) % length; row < end; row += length) {
        uint64_t tail = row + length - PROBE_BYTES;
        bool sees_zero = (row >= first && row + PROBE_BYTES <= end &&
                          test_bytes(window, row, PROBE_BYTES, all_zero)) ||
                         (tail >= first && row + length <= end &&
                          test_bytes(window, tail, PROBE_BYTES, all_zero));
        if (!sees_zero)
            continue;
        bool zero_head = test_bytes(window, row, PROBE_BYTES, all_zero);
        bool zero_tail = test_bytes(window, tail, PROBE_BYTES, all_zero);
        if (zero_head != zero_tail && is_torn(window, tensor, row, zero_tail))
            return refuse(window->input, row, error);
    }
    return true;
}

typedef enum { SAMPLE_START, SAMPLE_MIDDLE, SAMPLE_END } Sample;

static bool test_sample(const ReadWindow *window, const Extent *tensor, Sample sample,
                        bool (*test)(const char *bytes, size_t size))
{
    size_t size = MIN(tensor->end - tensor->start, SAMPLE_BYTES);
    uint64_t offset = tensor->start + (tensor->end - tensor->start - size) * sample / SAMPLE_END;
    return test_bytes(window, offset, size, test);
}

static bool seems_zero(const ReadWindow *window, const Extent *tensor)
{
    return test_sample(window, tensor, SAMPLE_START, all_zero) &&
           test_sample(window, tensor, SAMPLE_MIDDLE, all_zero) &&
           test_sample(window, tensor, SAMPLE_END, all_zero);
}

/* Judges the tensors from `first` to before `end`, which are all zeros. With a norm and matrices
 * among them they could be a pruned block, but not if the zeros reach into a dense tensor beside
 * them, or go from block to block until the file ends. */
static bool is_unwritten(const ReadWindow *window, Watch *watch, const Extent *first,
                         const Extent *end)
{
    size_t matrices = 0, norms = 0;
    bool crosses_blocks = false;
    for (const Extent *tensor = first; tensor < end; tensor++) {
        matrices += tensor->row_bytes > 0;
        norms += tensor->is_norm;
        crosses_blocks |= tensor->block != first->block;
    }
    if (matrices < MIN_MATRICES || norms == 0)
        return false;
    bool from_start = first == watch->tensors, to_end = end == watch->tensors + watch->count;
    if (from_start && to_end && crosses_blocks)
        watch->blank = true;
    if (!from_start && test_sample(window, first - 1, SAMPLE_START, is_dense) &&
        ((to_end && crosses_blocks) || test_sample(window, first - 1, SAMPLE_END, all_zero)))
        return true;
    return !to_end && test_sample(window, end, SAMPLE_START, all_zero) &&
           test_sample(window, end, SAMPLE_END, is_dense);
}

/* Finds the runs whose edges fall between rows, or in rows too short or sparse to show them. */
static bool scan_file(const ReadWindow *window, Watch *watch, GError **error)
{
    const Extent *end = watch->tensors + watch->count;
    for (const Extent *first = watch->tensors; first < end;) {
        const Extent *next = first;
        while (next < end && seems_zero(window, next))
            next++;
        if (is_unwritten(window, watch, first, next))
            return refuse(window->input, first->start, error);
        first = next < end ? next + 1 : end;
    }
    return true;
}

static bool check_read(InputCheck *check, const Input *input, uint64_t offset, const void *bytes,
                       size_t size, GError **error)
{
    Watch *watch = (Watch *)check;
    ReadWindow window = {input, offset, bytes, size};
    if (size >= PROBE_BYTES && !watch->scanned &&
        all_zero(window.bytes + size - PROBE_BYTES, PROBE_BYTES)) {
        if (!scan_file(&window, watch, error))
            return false;
        watch->scanned = true;
    }

    size_t low = 0, high = watch->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (watch->tensors[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < watch->count && watch->tensors[i].start < offset + size; i++)
        if (!check_rows(&window, &watch->tensors[i], error))
            return false;
    return true;
}

static Extent extent_of(const StoredTensor *tensor)
{
    const Shape *shape = &tensor->shape;
    uint64_t bytes = stored_tensor_bytes(tensor), row_bytes = 0;
    if (shape->rank >= 2) {
        row_bytes = type_bytes(tensor->type, shape_columns(shape));
        /* A convolution's last dimension is a few weights; its rows are its filters. */
        if (row_bytes < 2 * PROBE_BYTES)
            row_bytes = bytes / shape->dims[0];
    }
    g_autofree char *block = g_strndup(tensor->name, name_block_length(tensor->name));
    bool is_norm = shape->rank == 1 && g_str_has_suffix(tensor->name, ".weight");
    return (Extent){tensor->offset, tensor->offset + bytes, row_bytes, is_norm, g_str_hash(block)};
}

static int compare_starts(const void *one, const void *other)
{
    const Extent *a = one, *b = other;
    return (a->start > b->start) - (a->start < b->start);
}

void zero_runs_watch(Input *input, const Header *header)
{
    Watch *watch = g_malloc0(sizeof *watch + header->tensors->len * sizeof(Extent));
    watch->check.run = check_read;
    for (size_t i = 0; i < header->tensors->len; i++)
        if (stored_tensor_bytes(header_tensor(header, i)) > 0)
            watch->tensors[watch->count++] = extent_of(header_tensor(header, i));
    qsort(watch->tensors, watch->count, sizeof(Extent), compare_starts);
    input->check = &watch->check;
}

void zero_runs_explain(const Input *input, GError **error)
{
    ReadWindow unread = {.input = input};
    if (!error || input_is_remote(input) || input->size < 2 * (uint64_t)MIN_RUN_BYTES ||
        !test_bytes(&unread, input->size / 2, MIN_RUN_BYTES, all_zero) ||
        !test_bytes(&unread, input->size - MIN_RUN_BYTES, MIN_RUN_BYTES, all_zero))
        return;
    g_autofree char *cause = (*error)->message;
    (*error)->message =
        g_strconcat(cause, ". It ends in zeros, as an unfinished download does", NULL);
}

/* Finds by bisection where the zeros at a file's end begin, and has the row there checked. */
static bool check_last_edge(const Input *input, const Watch *watch, GError **error)
{
    ReadWindow unread = {.input = input};
    uint64_t live = watch->tensors[0].start, zero = watch->tensors[watch->count - 1].end;
    while (zero - live > 2 * (uint64_t)PROBE_BYTES) {
        uint64_t middle = live + (zero - live) / 2;
        if (test_bytes(&unread, middle, MIN(zero - middle, MIN_RUN_BYTES), all_zero))
            zero = middle;
        else
            live = middle;
    }
    size_t size = MIN(input->size - live, MAX_ROW_BYTES);
    g_autofree char *bytes = g_malloc(size);
    return input_read(input, live, bytes, size, error);
}

bool zero_runs_check_ends(const GPtrArray *inputs, GError **error)
{
    const Input *blank = NULL;
    bool has_weights = false;
    for (guint i = 0; i < inputs->len; i++) {
        const Input *input = inputs->pdata[i];
        const Watch *watch = (const Watch *)input->check;
        if (!watch || watch->count == 0 || input_is_remote(input))
            continue;
        char bytes[PROBE_BYTES];
        const Extent *last = &watch->tensors[watch->count - 1];
        size_t size = MIN(sizeof bytes, last->end);
        if (!input_read(input, last->end - size, bytes, size, error))
            return false;
        if (!all_zero(bytes, size))
            has_weights = true;
        else if (!check_last_edge(input, watch, error))
            return false;
        if (watch->blank)
            blank = input;
    }
    /* A model that is zeros throughout is a stand-in that was made on purpose. */
    return !blank || !has_weights || refuse(blank, blank->size / 2, error);
}
