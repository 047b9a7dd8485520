#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

ShortText text_short(const char *format, ...)
{
    ShortText out;
    va_list arguments;
    va_start(arguments, format);
    int length = g_vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof out.text) {
        char *cut = g_utf8_find_prev_char(out.text, out.text + sizeof out.text - strlen("..."));
        memcpy(cut ? cut : out.text, "...", sizeof "...");
    }
    return out;
}

static const char *const byte_units[] = {" B", " KiB", " MiB", " GiB", " TiB"};

/* Three significant digits and the largest of five units that applies. */
static ShortText scaled(uint64_t amount, double step, const char *const units[5], bool upwards)
{
    double value = (double)amount;
    int unit = 0;
    for (; value >= step - 0.5 && unit < 4; unit++)
        value /= step;
    int decimals = unit == 0 ? 0 : (value < 99.95) + (value < 9.995);
    if (upwards)
        value = ceil(value * pow(10, decimals)) / pow(10, decimals);
    return text_short("%.*f%s", decimals, value, units[unit]);
}

ShortText text_bytes(uint64_t bytes)
{
    return scaled(bytes, 1024, byte_units, false);
}

ShortText text_bytes_up(uint64_t bytes)
{
    return scaled(bytes, 1024, byte_units, true);
}

ShortText text_count(uint64_t count)
{
    return scaled(count, 1000, (const char *const[]){"", "K", "M", "B", "T"}, false);
}

ShortText text_duration(double seconds)
{
    if (seconds < 59.95)
        return text_short("%.1f s", seconds);
    uint64_t whole = (uint64_t)(seconds + 0.5);
    if (whole < 3600)
        return text_short("%" PRIu64 " min %02" PRIu64 " s", whole / 60, whole % 60);
    return text_short("%" PRIu64 " h %02" PRIu64 " min", whole / 3600, whole / 60 % 60);
}

const char *text_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

bool text_parse_bytes(const char *text, uint64_t *bytes)
{
    static const struct {
        const char *name;
        double size;
    } units[] = {{"", 1},         {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    char *unit;
    double amount = g_ascii_strtod(text, &unit);
    for (size_t i = 0; g_ascii_isdigit(*text) && i < G_N_ELEMENTS(units); i++) {
        if (g_ascii_strcasecmp(unit + strspn(unit, " "), units[i].name) == 0 &&
            amount * units[i].size < 0x1p62) {
            *bytes = (uint64_t)(amount * units[i].size);
            return true;
        }
    }
    return false;
}

int text_character_width(gunichar character)
{
    if (character < 0x80)
        return 1;
    if (g_unichar_iszerowidth(character))
        return 0;
    return g_unichar_iswide(character) ? 2 : 1;
}

int text_width(const char *printable)
{
    int width = 0;
    for (; *printable; printable = g_utf8_next_char(printable))
        width += text_character_width(g_utf8_get_char(printable));
    return width;
}

char *text_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (!g_unichar_validate(character) || (character < 0x80 && g_unichar_iscntrl(character))) {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        if (g_unichar_isprint(character))
            g_string_append_unichar(out, character);
        else
            g_string_append_printf(out, "\\u%04x", character);
        text = g_utf8_next_char(text);
    }
    return g_string_free(out, FALSE);
}

char *text_shell_word(const char *text)
{
    static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-+=.,/:@%";
    if (*text && text[strspn(text, plain)] == '\0')
        return g_strdup(text);
    g_autofree char *printable = text_printable(text);
    if (strcmp(printable, text) == 0)
        return g_shell_quote(text);

    /* $'...' keeps control characters out of the terminal, and still means the same word. */
    GString *out = g_string_new("$'");
    for (; *text; text++) {
        if (strchr(plain, *text))
            g_string_append_c(out, *text);
        else
            g_string_append_printf(out, "\\%03o", (unsigned char)*text);
    }
    return g_string_free(g_string_append_c(out, '\''), FALSE);
}

int text_compare_naturally(const char *a, const char *b)
{
    while (*a && *b) {
        if (g_ascii_isdigit(*a) && g_ascii_isdigit(*b)) {
            size_t a_digits = strspn(a, G_CSET_DIGITS);
            size_t b_digits = strspn(b, G_CSET_DIGITS);
            if (a_digits != b_digits)
                return a_digits < b_digits ? -1 : 1;
            int order = strncmp(a, b, a_digits);
            if (order != 0)
                return order;
            a += a_digits;
            b += b_digits;
        } else if (*a == *b) {
            a++;
            b++;
        } else {
            break;
        }
    }
    return (unsigned char)*a - (unsigned char)*b;
}

bool text_same_word(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "-_");
        b += strspn(b, "-_");
        if (g_ascii_tolower(*a) != g_ascii_tolower(*b))
            return false;
        if (!*a)
            return true;
    }
}

size_t text_distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    g_autofree size_t *row = g_new(size_t, length + 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (g_ascii_tolower(*a) != g_ascii_tolower(b[j - 1]));
            size_t inserted = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(replaced, inserted);
        }
    }
    return row[length];
}

const char *text_nearest(const char *typed, const char *const *words)
{
    const char *nearest = NULL;
    size_t least = strlen(typed) / 3 + 2;
    for (; *words; words++) {
        size_t distance = text_distance(typed, *words);
        if (distance < least) {
            least = distance;
            nearest = *words;
        }
    }
    return nearest;
}

void text_unify_line_ends(GString *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->len; i++)
        if (text->str[i] != '\r' || text->str[i + 1] != '\n')
            text->str[kept++] = (char)(text->str[i] == '\r' ? '\n' : text->str[i]);
    g_string_truncate(text, kept);
}
