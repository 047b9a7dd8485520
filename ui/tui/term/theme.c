#include "tui/term/theme.h"

#include <curses.h>

enum { DEFAULT = -1, WHITE = 231, BLACK = 16 };

typedef struct {
    short foreground, background; /* of 256 colours */
    short basic;                  /* a foreground of 8 colours */
    attr_t attributes;
    attr_t substitute; /* added where the colours are missing */
} StyleColours;

/* Text is in the terminal's own colour or in a middle tone, which reads on dark and on light.
 * Whatever sets a background sets its text's colour too. */
static const StyleColours palette[STYLE_COUNT] = {
    [STYLE_PLAIN] = {DEFAULT, DEFAULT, DEFAULT, A_NORMAL, A_NORMAL},
    [STYLE_STRONG] = {DEFAULT, DEFAULT, DEFAULT, A_BOLD, A_NORMAL},
    [STYLE_DIM] = {244, DEFAULT, DEFAULT, A_NORMAL, A_DIM},
    [STYLE_ACCENT] = {32, DEFAULT, DEFAULT, A_NORMAL, A_NORMAL},
    [STYLE_KEY] = {32, DEFAULT, DEFAULT, A_BOLD, A_NORMAL},
    [STYLE_GOOD] = {29, DEFAULT, COLOR_GREEN, A_NORMAL, A_NORMAL},
    [STYLE_WARNING] = {166, DEFAULT, COLOR_MAGENTA, A_NORMAL, A_NORMAL},
    [STYLE_BAD] = {196, DEFAULT, COLOR_RED, A_BOLD, A_NORMAL},
    [STYLE_MARKED] = {134, DEFAULT, COLOR_MAGENTA, A_BOLD, A_NORMAL},
    [STYLE_TITLE] = {253, 24, DEFAULT, A_NORMAL, A_REVERSE},
    [STYLE_TITLE_STRONG] = {WHITE, 24, DEFAULT, A_BOLD, A_REVERSE},
    [STYLE_SELECTED] = {WHITE, 25, DEFAULT, A_NORMAL, A_REVERSE},

    [STYLE_HEAT] = {BLACK, 230, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 229, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 222, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 215, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 209, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 167, DEFAULT, A_NORMAL, A_NORMAL},
    [STYLE_TYPE] = {BLACK, 210, DEFAULT, A_NORMAL, A_NORMAL}, /* 2 bits */
    {BLACK, 216, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 186, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 114, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 74, DEFAULT, A_NORMAL, A_NORMAL},
    {BLACK, 141, DEFAULT, A_NORMAL, A_NORMAL}, /* 8 bits */
    {BLACK, 250, DEFAULT, A_NORMAL, A_NORMAL}, /* floats */
    {WHITE, 242, DEFAULT, A_NORMAL, A_NORMAL}, /* several types */
};

static struct {
    int colours; /* 0, 8 or 256 */
    bool unicode;
    bool muted;
} theme;

void theme_start(void)
{
    const char *declined = g_getenv("NO_COLOR");
    theme.unicode = g_get_charset(NULL);
    if ((declined && *declined) || !has_colors() || start_color() != OK ||
        use_default_colors() != OK)
        return;
    /* A direct-colour terminal has more, but numbers them another way. */
    theme.colours = COLORS == 256 ? 256 : 8;
    for (Style style = 0; style < STYLE_COUNT; style++) {
        const StyleColours *look = &palette[style];
        if (theme.colours == 256)
            init_pair((short)(style + 1), look->foreground, look->background);
        else
            init_pair((short)(style + 1), look->basic, DEFAULT);
    }
}

void theme_mute(bool muted)
{
    theme.muted = muted;
}

void theme_use(Style style)
{
    if (theme.muted)
        style = STYLE_DIM;
    const StyleColours *look = &palette[style];
    attr_t substitute = theme.colours == 256 ? A_NORMAL : look->substitute;
    attr_set(look->attributes | substitute, (short)(theme.colours ? style + 1 : 0), NULL);
}

bool theme_has_backgrounds(void)
{
    return theme.colours == 256;
}

bool theme_has_unicode(void)
{
    return theme.unicode;
}

gunichar theme_glyph(gunichar character)
{
    /* Each glyph that the planner draws, followed by its ASCII stand-in. */
    static const char ascii_pairs[] = "→>←<↑^↓v·|×x±~≈~…~●*▪m○o◆@◇P▸+▾-◄<►>▲^▼v─-│|┃#╭+╮+╰+╯+└+┤+┬+"
                                      "━=╸-▕ █#▁_▂.▃:▄:▅=▆%▇%░.∙.";
    if (character < 0x80 || theme.unicode)
        return character;
    const char *found = g_utf8_strchr(ascii_pairs, -1, character);
    return found ? (gunichar)*g_utf8_next_char(found) : '?';
}

Style theme_type_style(const Type *type)
{
    static const double limits[] = {3, 4, 5.25, 6.25, 8, 16};
    if (!type)
        return STYLE_TYPE + TYPE_SHADES - 1;
    unsigned shade = 0;
    while (shade < G_N_ELEMENTS(limits) && type_bits(type) >= limits[shade])
        shade++;
    return STYLE_TYPE + shade;
}
