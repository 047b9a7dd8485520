/* Colours by role, and what stands in for them and for glyphs on a plainer terminal. */
#pragma once

#include "quant/type.h"

#include <glib.h>

enum { HEAT_LEVELS = 6, TYPE_SHADES = 8 };

typedef enum {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_DIM,
    STYLE_ACCENT,
    STYLE_KEY,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_MARKED,
    STYLE_TITLE,
    STYLE_TITLE_STRONG,
    STYLE_SELECTED,

    STYLE_HEAT,                            /* backgrounds, from low to high */
    STYLE_TYPE = STYLE_HEAT + HEAT_LEVELS, /* backgrounds, by bits per weight */
    STYLE_COUNT = STYLE_TYPE + TYPE_SHADES
} Style;

/* After curses has started. */
void theme_start(void);
void theme_use(Style style);
/* While it is on, every style is STYLE_DIM: for what lies behind a dialog. */
void theme_mute(bool muted);

/* Whether STYLE_HEAT and STYLE_TYPE differ from one another. */
bool theme_has_backgrounds(void);
bool theme_has_unicode(void);

/* The character itself, or its ASCII stand-in where the locale is not UTF-8. */
gunichar theme_glyph(gunichar character);

/* The background of a type, or of several (NULL). */
Style theme_type_style(const Type *type);
