#include "calib/data/corpus_text.h"

#include "base/input_limits.h"
#include "base/text.h"
#include "calib/data/records.h"
#include "nn/jinja/jinja.h"

#define WAY_OUT "apply a template yourself, and save each chat as \"text\""

enum {
    CONVINCING_REJECTIONS = 100, /* after which the rest of a large file is not worth reading */
    MAX_TEXT_BYTES = 4 * LIMIT_CORPUS_BYTES /* a template may add any amount to each chat */
};

typedef struct {
    CorpusText *result;
    const DataFile *file;
    ChatFormat *format;
} RecordJoiner;

bool corpus_text_check_rejections(const CorpusText *text, GError **error)
{
    return text->rejected <= text->taken ||
           status_fail(error, "%s; it rejects most of the chats, so correct them, or " WAY_OUT,
                       text->rejection);
}

static bool write_chat(const RecordJoiner *joiner, const Example *example, size_t offset,
                       GString *text, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (chat_format_write(joiner->format, example, text, &failure))
        return true;
    const DataFile *file = joiner->file;
    if (!g_error_matches(failure, JINJA_ERROR, JINJA_REJECTED))
        return status_fail(error, "%s:%zu: cannot apply the model's chat template (%s); " WAY_OUT,
                           file->path, data_file_line(file, offset), failure->message);
    CorpusText *result = joiner->result;
    if (!result->rejection)
        result->rejection =
            g_strdup_printf("%s:%zu: the model's chat template rejects this chat (%s)", file->path,
                            data_file_line(file, offset), failure->message);
    result->rejected++;
    return result->rejected < CONVINCING_REJECTIONS || corpus_text_check_rejections(result, error);
}

static bool join_record(void *context, const json_t *record, size_t offset, GError **error)
{
    const RecordJoiner *joiner = context;
    CorpusText *result = joiner->result;
    g_auto(Example) example = {0};
    if (!example_read(&example, record, error)) {
        g_prefix_error(error, "%s:%zu: ", joiner->file->path, data_file_line(joiner->file, offset));
        return false;
    }
    g_autoptr(GString) text =
        g_string_new_len(json_string_value(example.text), (gssize)json_string_length(example.text));
    if (example.messages && !write_chat(joiner, &example, offset, text, error))
        return false;
    if (text->len == 0)
        return true;
    if (result->text->len + text->len > MAX_TEXT_BYTES)
        return status_fail(error, "%s: its chats come to more than the limit of %s; " WAY_OUT,
                           joiner->file->path, text_bytes(MAX_TEXT_BYTES).text);
    if (result->text->len > 0 && !result->ends_in_template)
        g_string_append(result->text, "\n\n");
    g_string_append_len(result->text, text->str, (gssize)text->len);
    result->ends_in_template = example.messages && chat_format_has_template(joiner->format);
    result->taken++;
    return true;
}

bool corpus_text_read(CorpusText *result, const DataFile *file, ChatFormat *format, GError **error)
{
    *result = (CorpusText){.text = g_string_new(NULL), .records = true};
    RecordJoiner joiner = {result, file, format};
    if (json_records_detect(file))
        return json_records_read(file, join_record, &joiner, error);
    if (csv_records_detect(file))
        return csv_records_read(file, join_record, &joiner, error);
    result->records = false;
    g_string_append_len(result->text, file->text->str, (gssize)file->text->len);
    return true;
}

void corpus_text_clear(CorpusText *result)
{
    if (result->text)
        g_string_free(result->text, TRUE);
    g_free(result->rejection);
    *result = (CorpusText){0};
}
