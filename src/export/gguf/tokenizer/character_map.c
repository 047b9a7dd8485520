#include "export/gguf/tokenizer/character_map.h"

#include <string.h>

#define IS_POSITION (UINT32_C(1) << 31)
enum { LABEL = 0xff, ENDS_KEY = 1 << 8, SHIFTED = 1 << 9, OFFSET_SHIFT = 10 };

static uint32_t read_u32(const char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return GUINT32_FROM_LE(value);
}

bool character_map_parse(GgufString bytes, CharacterMap *map)
{
    const size_t unit = sizeof(uint32_t);
    if (bytes.length <= unit || bytes.text[bytes.length - 1] != '\0')
        return false;
    size_t size = read_u32(bytes.text);
    if (size == 0 || size % unit != 0 || size >= bytes.length - unit)
        return false;
    *map = (CharacterMap){
        bytes.text + unit, size / unit, {bytes.text + unit + size, bytes.length - unit - size}};
    return true;
}

/* A unit beyond the array is no node's child. */
static uint32_t unit_at(const CharacterMap *map, size_t index)
{
    return index < map->unit_count ? read_u32(map->units + index * sizeof(uint32_t)) : UINT32_MAX;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> OFFSET_SHIFT) << (unit & SHIFTED ? 8 : 0);
}

size_t character_map_match(const CharacterMap *map, GgufString text, const char **replacement)
{
    /* Real keys are a few characters. A corrupt trie could loop over the whole text. */
    enum { MAX_KEY_BYTES = 64 };
    size_t matched = 0, base = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < MIN(text.length, MAX_KEY_BYTES) && text.text[i]; i++) {
        unsigned char byte = (unsigned char)text.text[i];
        uint32_t unit = unit_at(map, base ^ byte);
        if ((unit & (IS_POSITION | LABEL)) != byte)
            break;
        base ^= byte ^ offset_of(unit);
        size_t position = unit_at(map, base) & ~IS_POSITION;
        if ((unit & ENDS_KEY) && position < map->replacements.length) {
            matched = i + 1;
            *replacement = map->replacements.text + position;
        }
    }
    return matched;
}
