#include "tui/widgets/number_text.h"

#include <math.h>

ShortText estimate_text(NmseEstimate estimate)
{
    if (estimate.certainty < CERTAINTY_ESTIMATE)
        return text_short(estimate.certainty == CERTAINTY_FAILED ? "bad" : "…");
    ShortText text = nmse_text(estimate.nmse);
    bool marked = estimate.certainty == CERTAINTY_ESTIMATE && text.text[0] != '<';
    return marked ? text_short("~%s", text.text) : text;
}

Style estimate_style(NmseEstimate estimate)
{
    if (estimate.certainty == CERTAINTY_FAILED)
        return STYLE_BAD;
    return estimate.certainty == CERTAINTY_UNKNOWN || estimate.nmse == 0 ? STYLE_DIM : STYLE_PLAIN;
}

ShortText estimate_decibels(NmseEstimate estimate)
{
    double decibels = nmse_decibels(estimate.nmse);
    return estimate_percent(estimate) > 0 ? text_short("%.*f dB", decibels < 99.95, decibels)
                                          : (ShortText){""};
}

double estimate_percent(NmseEstimate estimate)
{
    return estimate.certainty >= CERTAINTY_ESTIMATE ? 100 * sqrt((double)estimate.nmse) : 0;
}

ShortText prediction_text(double kld)
{
    if (!(kld > 0))
        return text_short(isnan(kld) ? "?" : "0");
    int power = (int)floor(log10(kld * 1.005));
    return power < -4 ? text_short("≈%.1fe%d", kld / pow(10, power), power)
                      : text_short("≈%.*f", MAX(1 - power, 0), kld);
}

ShortText prediction_column_text(double kld)
{
    if (!(kld > 0) || kld >= 9.9)
        return prediction_text(kld);
    return kld < 5e-6 ? text_short("<0.00001") : text_short("≈%.5f", kld);
}

ShortText prediction_change_text(double before, double after)
{
    if (!(before > 0) || isnan(after))
        return text_short("%s", "");
    double percent = 100 * (after / before - 1);
    if (percent >= 900)
        return text_short("×%.0f", after / before);
    int decimals = (fabs(percent) < 9.95) + (percent != 0 && fabs(percent) < 0.095);
    return text_short("%+.*f%%", decimals, percent);
}

ShortText shape_glyphs(const Shape *shape)
{
    g_autoptr(GString) text = g_string_new(shape_text(shape).text);
    g_string_replace(text, "x", "×", 0);
    return text_short("%s", text->str);
}

ShortText size_change_text(uint64_t before, uint64_t after)
{
    return text_short("%c%s", after < before ? '-' : '+',
                      text_bytes(MAX(before, after) - MIN(before, after)).text);
}

ShortText error_change_text(NmseEstimate before, NmseEstimate after)
{
    if (MIN(before.certainty, after.certainty) < CERTAINTY_ESTIMATE)
        return text_short("…");
    double change = estimate_percent(after) - estimate_percent(before);
    int decimals = 1 + (fabs(change) < 9.995) + (change != 0 && fabs(change) < 0.01);
    return text_short("%+.*f%%", decimals, change);
}

Style change_style(double before, double after)
{
    if (after < before)
        return STYLE_GOOD;
    return after > before ? STYLE_WARNING : STYLE_DIM;
}
