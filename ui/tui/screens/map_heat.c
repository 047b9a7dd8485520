#include "tui/screens/map_heat.h"

#include "tui/widgets/number_text.h"

#include <math.h>
#include <string.h>

/* Cells that are smaller than the largest by more than the span share the lowest level. */
enum { KLD_WIDTH = 9, KLD_SPAN = 1000 };

static double value_of(const Heat *heat, const GroupTotals *cell)
{
    if (heat->view == HEAT_KLD)
        return cell->kld > 0 ? cell->kld : 0;
    return heat->view == HEAT_SIZE ? (double)cell->bytes : estimate_percent(cell->error);
}

void heat_add(Heat *heat, const GroupTotals *cell)
{
    double value = value_of(heat, cell);
    if (value > 0) {
        heat->min = heat->min > 0 ? MIN(heat->min, value) : value;
        heat->max = MAX(heat->max, value);
        if (heat->view == HEAT_KLD)
            heat->min = MAX(heat->min, heat->max / KLD_SPAN);
    }
    heat->types |= cell->type ? TYPE_BIT(slot_of(cell->type)) : 0;
    heat->has_mixed |= !cell->type;
    heat->has_excluded |= cell->excluded == cell->editable;
}

/* Levels are evenly spaced on a logarithmic scale, since each bit halves the error. */
static int level_of(const Heat *heat, double value)
{
    if (heat->max <= heat->min)
        return HEAT_LEVELS / 2;
    int level = (int)(log(value / heat->min) / log(heat->max / heat->min) * HEAT_LEVELS);
    return CLAMP(level, 0, HEAT_LEVELS - 1);
}

static ShortText value_text(const Heat *heat, double value)
{
    if (heat->view == HEAT_KLD)
        return prediction_text(value);
    return heat->view == HEAT_SIZE ? text_bytes((uint64_t)value) : nmse_text(value * value / 10000);
}

/* The first digit of a type's name, which is all that a narrow cell has room for. */
static ShortText type_initial(const Type *type)
{
    if (!type)
        return text_short("m");
    return text_short(
        "%c", type->kind == TYPE_KIND_FLOAT ? 'F' : type->name[strcspn(type->name, G_CSET_DIGITS)]);
}

/* Stands in for a level's colour. */
static const char *level_glyph(int level)
{
    static const char *const glyphs[HEAT_LEVELS] = {"▁", "▂", "▃", "▅", "▆", "█"};
    return glyphs[level];
}

/* The longest wording that fits. */
static ShortText cell_text(const Heat *heat, const GroupTotals *cell, int width)
{
    double value = value_of(heat, cell);
    if (cell->error.certainty == CERTAINTY_FAILED)
        return text_short("!");
    if (cell->excluded == cell->editable &&
        (width < 5 || heat->view == HEAT_ERROR || heat->view == HEAT_KLD))
        return text_short("○");
    if (heat->view == HEAT_TYPE) {
        ShortText name = text_short("%s", cell->type ? cell->type->name : "mixed");
        return draw_width(name.text) < width ? name : type_initial(cell->type);
    }
    if (heat->view == HEAT_KLD)
        return width > KLD_WIDTH || value == 0 ? prediction_text(cell->kld) : (ShortText){""};
    if (value == 0)
        return text_short(cell->error.certainty == CERTAINTY_UNKNOWN ? "…" : "0");
    ShortText full = heat->view == HEAT_SIZE ? value_text(heat, value) : estimate_text(cell->error);
    if (width > (heat->view == HEAT_SIZE ? 8 : 6))
        return full;

    for (int decimals = value < 9.95;
         heat->view == HEAT_ERROR && theme_has_backgrounds() && decimals >= 0; decimals--) {
        ShortText number = text_short("%.*f", decimals, value);
        if (draw_width(number.text) < width)
            return number;
    }
    return text_short("%s", "");
}

void heat_draw_cell(const Heat *heat, const GroupTotals *cell, Rect rect, bool selected)
{
    double value = value_of(heat, cell);
    Style style = value > 0 ? (Style)(STYLE_HEAT + level_of(heat, value)) : STYLE_DIM;
    if (heat->view == HEAT_TYPE)
        style = theme_type_style(cell->type);
    ShortText text = cell->marked ? text_short("►") : cell_text(heat, cell, rect.width);
    const char *fill = theme_has_backgrounds() || heat->view == HEAT_TYPE || value == 0
                           ? " "
                           : level_glyph(level_of(heat, value));
    if (selected && !*text.text)
        text = text_short("◆");
    for (int row = 0; row < rect.height; row++) {
        Pen pen = pen_at(rect, row);
        pen.selected = selected;
        if (row == (rect.height - 1) / 2) {
            pen_repeat(&pen, style, fill, (rect.width - draw_width(text.text)) / 2);
            pen_text(&pen, style, text.text);
        }
        pen_repeat(&pen, style, fill, pen_room(&pen) - (rect.width > 1));
        pen_repeat(&pen, style, theme_has_backgrounds() ? "▕" : " ", 1);
    }
}

static void add_entry(GArray *pieces, Style style, const char *swatch, const char *meaning,
                      int rank)
{
    Piece pair[] = {{text_short("%s", swatch), style, 0, {0}},
                    {text_short(" %s ", meaning), STYLE_PLAIN, rank, {0}}};
    g_array_append_vals(pieces, pair, G_N_ELEMENTS(pair));
}

void heat_draw_legend(const Heat *heat, Pen pen)
{
    g_autoptr(GArray) pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    if (heat->view == HEAT_TYPE) {
        for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
            if (heat->types & TYPE_BIT(id))
                add_entry(pieces, theme_type_style(type_get(id)),
                          text_short(" %s ", type_initial(type_get(id)).text).text,
                          type_get(id)->name, 0);
        if (heat->has_mixed)
            add_entry(pieces, theme_type_style(NULL), " m ", "mixed", 0);
    } else if (heat->max > 0) {
        for (int level = 0; level < HEAT_LEVELS; level++) {
            if (heat->max == heat->min && level != level_of(heat, heat->max))
                continue;
            bool last = level == HEAT_LEVELS - 1;
            double middle =
                heat->min * pow(heat->max / heat->min, (double)level / (HEAT_LEVELS - 1));
            const char *swatch = theme_has_backgrounds() ? "  " : level_glyph(level);
            add_entry(pieces, STYLE_HEAT + level, swatch, value_text(heat, middle).text,
                      level == 0 || last ? 0 : 1);
        }
    }
    if (heat->has_excluded)
        add_entry(pieces, STYLE_DIM, " ○", "excluded", 0);
    pen_pieces(&pen, (const Piece *)(void *)pieces->data, pieces->len);
}
