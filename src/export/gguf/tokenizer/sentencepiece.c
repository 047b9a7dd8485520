#include "export/gguf/tokenizer/sentencepiece.h"

#include "base/input_limits.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

/* A field's tag is its number and its wire type. */
enum {
    MODEL_PIECE = 1 << 3 | WIRE_BYTES,
    MODEL_TRAINER = 2 << 3 | WIRE_BYTES,
    MODEL_NORMALIZER = 3 << 3 | WIRE_BYTES,
    PIECE_TEXT = 1 << 3 | WIRE_BYTES,
    PIECE_SCORE = 2 << 3 | WIRE_FIXED32,
    PIECE_TYPE = 3 << 3 | WIRE_VARINT,
    TRAINER_ALGORITHM = 3 << 3 | WIRE_VARINT,
    NORMALIZER_CHARACTER_MAP = 2 << 3 | WIRE_BYTES,
    NORMALIZER_DUMMY_PREFIX = 3 << 3 | WIRE_VARINT,
    NORMALIZER_MERGES_SPACES = 4 << 3 | WIRE_VARINT,
};
enum { ALGORITHM_BPE = 2 };

typedef struct {
    const char *at;
    size_t left;
} ProtoSpan;

typedef struct {
    uint64_t tag;
    uint64_t number; /* of a varint */
    ProtoSpan bytes; /* of any other wire type */
} ProtoField;

static bool take_varint(ProtoSpan *span, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; shift < 64 && span->left > 0; shift += 7) {
        unsigned char byte = (unsigned char)*span->at++;
        span->left--;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool take_field(ProtoSpan *span, ProtoField *field)
{
    *field = (ProtoField){.bytes = {span->at, 0}};
    if (!take_varint(span, &field->tag))
        return false;
    uint64_t size;
    switch (field->tag & 7) {
    case WIRE_VARINT:
        return take_varint(span, &field->number);
    case WIRE_FIXED64:
        size = 8;
        break;
    case WIRE_FIXED32:
        size = 4;
        break;
    case WIRE_BYTES:
        if (!take_varint(span, &size))
            return false;
        break;
    default:
        return false;
    }
    if (size > span->left)
        return false;
    field->bytes = (ProtoSpan){span->at, size};
    *span = (ProtoSpan){span->at + size, span->left - size};
    return true;
}

static bool parse_piece(SentencePiece *model, ProtoSpan span)
{
    Token piece = {.type = TOKEN_NORMAL};
    for (ProtoField field; span.left > 0;) {
        if (!take_field(&span, &field))
            return false;
        if (field.tag == PIECE_TEXT) {
            piece.text = (GgufString){field.bytes.at, field.bytes.left};
        } else if (field.tag == PIECE_SCORE) {
            memcpy(&piece.score, field.bytes.at, sizeof piece.score);
        } else if (field.tag == PIECE_TYPE) {
            if (field.number < TOKEN_NORMAL || field.number > TOKEN_BYTE)
                return false;
            piece.type = (TokenType)field.number;
        }
    }
    g_array_append_val(model->pieces, piece);
    return piece.text.length > 0 && !isnan(piece.score);
}

static bool parse_options(SentencePiece *model, uint64_t owner, ProtoSpan span)
{
    for (ProtoField field; span.left > 0;) {
        if (!take_field(&span, &field))
            return false;
        if (owner == MODEL_TRAINER && field.tag == TRAINER_ALGORITHM)
            model->is_bpe = field.number == ALGORITHM_BPE;
        else if (owner == MODEL_NORMALIZER && field.tag == NORMALIZER_CHARACTER_MAP)
            model->character_map = (GgufString){field.bytes.at, field.bytes.left};
        else if (owner == MODEL_NORMALIZER && field.tag == NORMALIZER_MERGES_SPACES)
            model->merges_spaces = field.number != 0;
        else if (owner == MODEL_NORMALIZER && field.tag == NORMALIZER_DUMMY_PREFIX)
            model->adds_space_prefix = field.number != 0;
    }
    return true;
}

static bool parse_model(SentencePiece *model, ProtoSpan span)
{
    for (ProtoField field; span.left > 0;) {
        if (!take_field(&span, &field))
            return false;
        if (field.tag == MODEL_PIECE &&
            (model->pieces->len == LIMIT_TOKENS || !parse_piece(model, field.bytes)))
            return false;
        if ((field.tag == MODEL_TRAINER || field.tag == MODEL_NORMALIZER) &&
            !parse_options(model, field.tag, field.bytes))
            return false;
    }
    return model->pieces->len > 0;
}

SentencePiece *sentencepiece_parse(GBytes *file, const char *path, GError **error)
{
    g_autoptr(SentencePiece) model = g_new0(SentencePiece, 1);
    model->pieces = g_array_new(FALSE, FALSE, sizeof(Token));
    model->adds_space_prefix = true;
    model->merges_spaces = true;
    model->file = g_bytes_ref(file);
    if (parse_model(model, (ProtoSpan){g_bytes_get_data(file, NULL), g_bytes_get_size(file)}))
        return g_steal_pointer(&model);
    ShortText flaw = model->pieces->len == LIMIT_TOKENS
                         ? text_short("the tokens go past the limit of %d", LIMIT_TOKENS)
                         : text_short("is not a whole SentencePiece model");
    status_fail(error, "%s: %s; replace it with the model's own, or with its tokenizer.json", path,
                flaw.text);
    return NULL;
}

void sentencepiece_free(SentencePiece *model)
{
    if (!model)
        return;
    g_array_unref(model->pieces);
    g_bytes_unref(model->file);
    g_free(model);
}
