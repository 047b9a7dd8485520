/* The help, drawn from the table of keys. */
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"

static void add_entry(Page *page, const char *lead, const char *text)
{
    enum { LEAD_WIDTH = 15 };
    page_add_led(page, text_short(" %s%*s", lead, LEAD_WIDTH - draw_width(lead), "").text,
                 STYLE_PLAIN, text);
}

/* `context` is a screen's, or IN_SCREENS for the keys that all of them share. */
static void add_keys(Page *page, const char *title, unsigned context)
{
    bool titled = false;
    for (const Binding *binding = bindings; binding->action; binding++) {
        bool shared = (binding->contexts & IN_SCREENS) == IN_SCREENS;
        if (!binding->help || !(binding->contexts & context) || shared != (context == IN_SCREENS))
            continue;
        if (!titled)
            page_add(page, STYLE_STRONG, "%s", title);
        titled = true;
        add_entry(page, keys_label(binding, true).text, binding->help);
    }
    if (titled)
        page_add(page, STYLE_PLAIN, "%s", "");
}

void actions_help(App *app)
{
    Page *page = page_new();
    add_keys(page, screens[app->screen]->title, screens[app->screen]->context);
    add_keys(page, "Everywhere", IN_SCREENS);

    page_add(page, STYLE_STRONG, "Reading the numbers");
    add_entry(
        page, "error",
        "How far the quantized weights lie from the originals, as a share of their magnitude. "
        "It is not a measure of the model's answers.");
    add_entry(page, "KLD",
              "KL divergence: how far the predictions move, on a sample of text. 0 is no change, "
              "and a good 4-bit model has a few hundredths. A stale one is an earlier plan's");
    add_entry(page, "≈",
              "A KL divergence predicted from each matrix's sensitivity, which S measures. It is "
              "for rounding with an importance matrix, until K measures a plan of the same method");
    add_entry(page, "~", "An estimate from sampled rows, until the exact value is in");
    add_entry(page, "bpw", "Bits per weight, over the whole file");
    add_entry(page, "Mixed ratio",
              "The share of matrices raised to a higher type, the most sensitive roles first");
    add_entry(page, "Budget",
              "A size that chooses the types in place of the preset and the ratio. A provisional "
              "mix will change once the measuring is done");
    add_entry(
        page, "last, pin",
        "What the last change did to size and error, and how the plan differs from the pinned one");
    add_entry(page, "fallback",
              "The rows do not fit the blocks of the type asked for, so a larger one stands in");
    add_entry(page, "● ○ ∙", "Follows the plan; excluded; never quantized");
    page_add(page, STYLE_PLAIN, "%s", "");

    for (int i = 0; i < SCREEN_COUNT; i++)
        if (i != app->screen)
            add_keys(page, screens[i]->title, screens[i]->context);
    page_add(
        page, STYLE_DIM,
        "Rows, tabs, headings, the sliders and the key bar take clicks; hold Shift to select text. "
        "Ctrl-Z suspends. The manual is 'man quantplan'.");
    dialog_page(app, "Help", page);
}
