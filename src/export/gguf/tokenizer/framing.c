#include "export/gguf/tokenizer/framing.h"

#include "base/embedded.h"
#include "export/gguf/tokenizer/pre_tokenizer.h"

static void frame_add(AddedTokenFrame *frame, const Vocabulary *vocabulary, FrameEnd end,
                      const json_t *id)
{
    if (!json_is_integer(id) || json_integer_value(id) < 0 ||
        json_integer_value(id) >= vocabulary->count) {
        settings_refuse(vocabulary->details, "post_processor",
                        "it adds a token that the vocabulary lacks; correct it");
        return;
    }
    frame->outermost[end] = json_integer_value(id);
    frame->counts[end]++;
}

/* Goes outwards from the text. An item of a template may stand for several tokens. */
static void frame_add_template(AddedTokenFrame *frame, const Vocabulary *vocabulary,
                               const json_t *step)
{
    const json_t *items = json_object_get(step, "single");
    size_t count = json_array_size(items), text = 0;
    while (text < count && !json_object_get(json_array_get(items, text), "Sequence"))
        text++;
    for (FrameEnd end = FRAME_BEFORE; end <= FRAME_AFTER; end++) {
        bool before = end == FRAME_BEFORE;
        for (size_t i = before ? text - 1 : text + 1; i < count; i = before ? i - 1 : i + 1) {
            const json_t *item = json_object_get(json_array_get(items, i), "SpecialToken");
            const json_t *entry =
                json_object_get(json_object_get(step, "special_tokens"), member_text(item, "id"));
            const json_t *ids = json_object_get(entry, "ids");
            size_t length = json_array_size(ids);
            if (!ids)
                frame_add(frame, vocabulary, end, NULL);
            for (size_t k = 0; k < length; k++)
                frame_add(frame, vocabulary, end, json_array_get(ids, before ? length - 1 - k : k));
        }
    }
}

/* Where there is a tokenizer.json, transformers goes by its post-processor and ignores
 * add_bos_token and add_eos_token. A few classes replace the post-processor. */
AddedTokenFrame frame_find(const Vocabulary *vocabulary, int64_t bos, int64_t eos)
{
    AddedTokenFrame frame = {.outermost = {NO_TOKEN, NO_TOKEN}};
    JsonSettings *config = vocabulary->config;
    g_autoptr(json_t) data = embedded_json("tokenizers.json");
    const json_t *by_class =
        json_object_get(json_object_get(data, "classes_that_decide_bos"), vocabulary->class);
    if (!vocabulary->details) {
        bool usually = by_class ? json_is_true(by_class) : !vocabulary->byte_level;
        if (settings_flag(config, "add_bos_token", usually))
            frame.outermost[FRAME_BEFORE] = bos;
        if (settings_flag(config, "add_eos_token", false))
            frame.outermost[FRAME_AFTER] = eos;
        return frame;
    }
    if (by_class) {
        frame.outermost[FRAME_BEFORE] = json_is_true(by_class) ? bos : NO_TOKEN;
        return frame;
    }
    g_autoptr(json_t) steps = tokenizer_steps(vocabulary->details, "post_processor");
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step) {
        if (json_object_get(step, "single")) {
            frame_add_template(&frame, vocabulary, step);
        } else if (json_object_get(step, "cls")) { /* BERT's and RoBERTa's, as [text, id] */
            frame_add(&frame, vocabulary, FRAME_BEFORE,
                      json_array_get(json_object_get(step, "cls"), 1));
            frame_add(&frame, vocabulary, FRAME_AFTER,
                      json_array_get(json_object_get(step, "sep"), 1));
        }
    }
    return frame;
}
