/* Calibration data, and the chat templates that it goes through. */
#include "fuzz.h"

#include "base/embedded.h"
#include "calib/data/corpus_text.h"
#include "nn/jinja/jinja.h"

#include <string.h>

/* The tokenizer takes only UTF-8, in which it allows NULs. */
static void check_utf8(const GString *text)
{
    for (size_t start = 0; start < text->len; start += strlen(text->str + start) + 1)
        g_assert(g_utf8_validate(text->str + start, -1, NULL));
}

bool fuzz_jinja(GBytes *input)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *source = g_strndup(g_bytes_get_data(input, NULL), g_bytes_get_size(input));
    g_autoptr(Jinja) template = jinja_parse(source ? source : "", &error);
    if (!fuzz_check(template != NULL, &error))
        return false;
    g_autoptr(json_t) variables = embedded_json("trial_chats.json");
    json_object_set(variables, "messages", json_object_get(variables, "tool_call"));
    json_object_set_new(variables, "odd", json_stringn("渡\0é\n", 7));
    g_autoptr(GString) text = g_string_new(NULL);
    bool done = fuzz_check(jinja_render(template, variables, text, &error), &error);
    g_assert(done || text->len == 0);
    check_utf8(text);
    return done;
}

static bool read_start(CorpusText *text, const char *path, size_t bytes, ChatFormat *format)
{
    g_autoptr(GError) error = NULL;
    g_auto(DataFile) file = {0};
    bool done =
        data_file_read(&file, path, bytes, &error) && corpus_text_read(text, &file, format, &error);
    if (done)
        check_utf8(text->text);
    return fuzz_check(done, &error);
}

/* The first byte chooses the file's name, and whether the model has a template. */
bool fuzz_dataset(GBytes *input)
{
    enum { MAX_UNPACKED_BYTES = 1 << 16 };
    static const char *const names[] = {"data", "data.json", "data.csv"};
    size_t size;
    const uint8_t *data = g_bytes_get_data(input, &size);
    if (size == 0)
        return false;
    const char *path = names[data[0] / 2 % G_N_ELEMENTS(names)];
    fuzz_write(path, data + 1, size - 1);
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    if (data[0] % 2)
        gguf_set_string(metadata, "tokenizer.chat_template",
                        "{{ tools | tojson }}{% for m in messages %}{{ m.content + '' }}{{ m }}"
                        "{{ raise_exception('no') if m.role == 'system' }}{% endfor %}");
    g_autoptr(ChatFormat) format = chat_format_new(metadata);
    g_auto(CorpusText) half = {0};
    g_auto(CorpusText) whole = {0};
    bool half_read = read_start(&half, path, size / 2, format);
    bool whole_read = read_start(&whole, path, MAX_UNPACKED_BYTES, format);
    /* Reading more of a file of JSON only adds to its text. */
    if (half_read && whole_read && g_str_has_suffix(path, ".json"))
        g_assert(half.text->len <= whole.text->len &&
                 memcmp(half.text->str, whole.text->str, half.text->len) == 0);
    return whole_read;
}
