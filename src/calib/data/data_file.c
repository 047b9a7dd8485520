#include "calib/data/data_file.h"

#include "base/path.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define EXPORT_IT                                                                                  \
    "save it as JSON Lines, as with to_json() in Hugging Face's datasets, and name that file"
#define UNPACK_IT "unpack it, and name the file or folder that comes out"
#define PIPE_IT(program) "unpack it, or name the pipe <(" program " FILE) in its place"

/* Formats that are not read. Each is known by its first bytes, whatever the file's name. */
static const struct {
    const char *magic;
    size_t offset;
    const char *name, *way_out;
} other_formats[] = {
    {"PAR1", 0, "a Parquet file", EXPORT_IT},
    {"ARROW1", 0, "an Arrow file", EXPORT_IT},
    {"\xff\xff\xff\xff", 0, "an Arrow stream", EXPORT_IT},
    {"SQLite format 3", 0, "an SQLite database", "export its table as CSV"},
    {"\x28\xb5\x2f\xfd", 0, "compressed with zstd", PIPE_IT("zstd -dc")},
    {"\xfd\x37zXZ", 0, "compressed with xz", PIPE_IT("xz -dc")},
    {"1AY&SY", 4, "compressed with bzip2", PIPE_IT("bzip2 -dc")},
    {"\x04\x22\x4d\x18", 0, "compressed with LZ4", PIPE_IT("lz4 -dc")},
    {"PK\x03\x04", 0, "a zip archive or an office document",
     "unpack an archive, and save a document as CSV or plain text"},
    {"7z\xbc\xaf", 0, "a 7z archive", UNPACK_IT},
    {"%PDF-", 0, "a PDF document", "save its text as plain text"},
    {"version https://git-lfs", 0, "a Git LFS pointer to the data", "run git lfs pull"},
};

/* A file or a pipe that is read from its start. */
typedef struct {
    struct stat identity;
    gzFile file;
    GString *bytes; /* all that it has given */
} DataStream;

static GMutex pipes_lock;
static GSList *pipes; /* of DataStream; they stay open, since a pipe gives its bytes only once */

static DataStream *stream_open(const char *path, const struct stat *identity, GError **error)
{
    /* Standard input may be a socket, which cannot be opened by name. */
    bool is_socket = g_str_equal(path, "/dev/stdin") && S_ISSOCK(identity->st_mode);
    int descriptor = is_socket ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) {
        status_set_errno(error, "%s: cannot open", path);
        return NULL;
    }
    if (isatty(descriptor)) {
        close(descriptor);
        status_set(error, STATUS_FAILED, "%s: is a terminal; name a file, or pipe the data in",
                   path);
        return NULL;
    }
    DataStream stream = {*identity, gzdopen(descriptor, "rb"), g_string_new(NULL)};
    return g_memdup2(&stream, sizeof stream);
}

static void stream_close(DataStream *stream)
{
    gzclose(stream->file);
    g_string_free(stream->bytes, TRUE);
    g_free(stream);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DataStream, stream_close)

/* zlib passes on what is not in gzip as it is. */
static bool stream_read(DataStream *stream, DataFile *file, size_t bytes, GError **error)
{
    enum { STEP_BYTES = 1 << 20 };
    int status = Z_OK;
    while (stream->bytes->len <= bytes && !gzeof(stream->file)) {
        size_t had = stream->bytes->len, step = MIN(bytes + 1 - had, STEP_BYTES);
        g_string_set_size(stream->bytes, had + step);
        int got = gzread(stream->file, stream->bytes->str + had, (unsigned)step);
        g_string_truncate(stream->bytes, had + MAX(got, 0));
        if (got <= 0)
            break;
    }
    gzerror(stream->file, &status);
    file->whole = stream->bytes->len <= bytes;
    if (status == Z_ERRNO)
        return status_errno(error, "%s: cannot read", file->path);
    if (status != Z_OK)
        return status_fail(error, "%s: its gzip data is %s; copy or download it again", file->path,
                           status == Z_BUF_ERROR ? "cut short" : "corrupt");
    file->text = g_string_new_len(stream->bytes->str, (gssize)MIN(bytes, stream->bytes->len));
    return true;
}

static bool read_bytes(DataFile *file, size_t bytes, GError **error)
{
    struct stat identity;
    if (stat(file->path, &identity) != 0)
        return status_errno(error, "%s: cannot open", file->path);
    if (S_ISREG(identity.st_mode)) {
        g_autoptr(DataStream) stream = stream_open(file->path, &identity, error);
        return stream && stream_read(stream, file, bytes, error);
    }
    g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&pipes_lock);
    for (GSList *known = pipes; known; known = known->next) {
        DataStream *pipe = known->data;
        if (pipe->identity.st_dev == identity.st_dev && pipe->identity.st_ino == identity.st_ino)
            return stream_read(pipe, file, bytes, error);
    }
    DataStream *pipe = stream_open(file->path, &identity, error);
    if (!pipe)
        return false;
    pipes = g_slist_prepend(pipes, pipe);
    return stream_read(pipe, file, bytes, error);
}

static bool has_bytes(const GString *bytes, size_t offset, const char *magic, size_t length)
{
    return bytes->len >= offset + length && memcmp(bytes->str + offset, magic, length) == 0;
}

static bool refuse_other_formats(const DataFile *file, GError **error)
{
    enum { TAR_MAGIC_OFFSET = 256 }; /* with the NUL before it, since "mustard" is prose */
    if (has_bytes(file->text, TAR_MAGIC_OFFSET, "\0ustar", 6))
        return status_fail(error, "%s: is a tar archive, which is not read; " UNPACK_IT,
                           file->path);
    for (size_t i = 0; i < G_N_ELEMENTS(other_formats); i++) {
        const char *magic = other_formats[i].magic;
        if (has_bytes(file->text, other_formats[i].offset, magic, strlen(magic)))
            return status_fail(error, "%s: is %s, which is not read; %s", file->path,
                               other_formats[i].name, other_formats[i].way_out);
    }
    return true;
}

/* Windows writes UTF-16 with a byte order mark. What does not convert is refused as not UTF-8. */
static void convert_utf16(DataFile *file)
{
    GString *text = file->text;
    if (!has_bytes(text, 0, "\xff\xfe", 2) && !has_bytes(text, 0, "\xfe\xff", 2))
        return;
    gsize used, length;
    g_autofree char *utf8 =
        g_convert(text->str, (gssize)text->len, "UTF-8", "UTF-16", &used, &length, NULL);
    if (utf8)
        g_string_append_len(g_string_truncate(text, 0), utf8, (gssize)length);
}

bool data_file_read(DataFile *file, const char *path, size_t bytes, GError **error)
{
    enum { LONGEST_CHARACTER = 4, BINARY_WITHIN_BYTES = 1024 };
    static const char byte_order_mark[] = "\ufeff";
    *file = (DataFile){.path = path};
    if (!read_bytes(file, bytes, error) || !refuse_other_formats(file, error))
        return false;
    convert_utf16(file);
    GString *text = file->text;
    if (g_str_has_prefix(text->str, byte_order_mark))
        g_string_erase(text, 0, (gssize)strlen(byte_order_mark));
    text_unify_line_ends(text);

    const char *end;
    bool valid = g_utf8_validate_len(text->str, text->len, &end);
    size_t length = (size_t)(end - text->str);
    if (valid || (!file->whole && text->len - length < LONGEST_CHARACTER)) {
        g_string_truncate(text, length);
        return true;
    }
    file->binary = memchr(text->str, '\0', MIN(text->len, BINARY_WITHIN_BYTES)) != NULL;
    return status_fail(
        error, "%s:%zu: is not text in UTF-8%s; save it as UTF-8, in plain text, JSON or CSV", path,
        data_file_line(file, length), *end ? "" : ", since it has a NUL byte");
}

bool data_file_is_named(const DataFile *file, const char *extensions)
{
    g_autofree char *pattern = g_strdup_printf("\\.(%s)(\\.gz)?$", extensions);
    return g_regex_match_simple(pattern, file->path, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

size_t data_file_line(const DataFile *file, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += file->text->str[i] == '\n';
    return line;
}

/* The names in a folder that are not data. The JSON files are those that Hugging Face's datasets
 * writes beside its data. An output or its unfinished work may lie in the folder too. */
#define NOT_DATA                                                                                   \
    "^(\\.|(readme|licen[cs]e|copying)([.-]|_.*md$|$)|__(pycache__|MACOSX)$|desktop\\.ini$|"       \
    "(dataset_infos?|dataset_dict|state)\\.json$)|(~|\\.(gguf|safetensors|partial))$"

typedef struct {
    GRegex *not_data;
    GHashTable *seen; /* the folders' real paths, since links may form a loop */
    GPtrArray *files;
} FolderWalk;

static int compare_names(const void *first, const void *second)
{
    const char *a = *(char *const *)first, *b = *(char *const *)second;
    int order = text_compare_naturally(a, b);
    return order ? order : strcmp(a, b);
}

static bool walk_folder(const FolderWalk *walk, const char *folder, GError **error)
{
    char *real = access(folder, R_OK | X_OK) == 0 ? realpath(folder, NULL) : NULL;
    if (!real)
        return status_errno(error, "%s: cannot open", folder);
    if (!g_hash_table_add(walk->seen, real))
        return true;
    g_autoptr(GPtrArray) paths = path_list(folder);
    g_ptr_array_sort(paths, compare_names);
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        struct stat status;
        if (g_regex_match(walk->not_data, strrchr(path, '/') + 1, 0, NULL))
            continue;
        if (stat(path, &status) != 0)
            return status_errno(error, "%s: cannot open", path);
        if (S_ISREG(status.st_mode))
            g_ptr_array_add(walk->files, g_strdup(path));
        else if (S_ISDIR(status.st_mode) && !walk_folder(walk, path, error))
            return false;
    }
    return true;
}

GPtrArray *data_folder_list(const char *folder, GError **error)
{
    g_autoptr(GRegex) not_data = g_regex_new(NOT_DATA, G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    if (!walk_folder(&(FolderWalk){not_data, seen, files}, folder, error))
        return NULL;
    if (files->len > 0)
        return g_steal_pointer(&files);
    status_set(error, STATUS_FAILED,
               "%s: has no files of data; name a file or a folder of text, JSON or CSV", folder);
    return NULL;
}
