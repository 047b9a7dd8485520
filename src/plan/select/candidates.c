#include "plan/select/candidates.h"

#include "container/gguf/write.h"
#include "encode/encoding.h"
#include "formats/e2m1_parts.h"
#include "plan/layout/steps.h"

#include <math.h>

/* What the two offsets of a safetensors entry usually take in the header. */
enum { OFFSETS_ROOM = 20 };

#define INTEGERS                                                                                   \
    (TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |       \
     TYPE_BIT(TYPE_INT8))
#define ROTATED (TYPE_BIT(TYPE_W6A8) | TYPE_BIT(TYPE_INT8_CONVROT))
/* These are for the GPUs that multiply them; GGUF has types of their sizes that lose less. */
#define UNBUDGETED (TYPE_BIT(TYPE_MXFP4) | TYPE_BIT(TYPE_NVFP4))

/* A type goes with the first of these that has it. */
static const uint64_t families[] = {
    TYPE_BIT(TYPE_F32) - 1,
    INTEGERS,
    TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_FP4) | TYPE_BIT(TYPE_INT8),
    TYPE_BIT(TYPE_W4A8) | ROTATED,
    TYPE_BIT(TYPE_W4A4) | ROTATED,
};

/* What a width comes to for a tensor. */
typedef struct {
    const Type *type;   /* NULL where it would lose the result a reader */
    const float *costs; /* by tensor; NULL where `cost` stands for them all */
    float cost;
    uint32_t parts;
    uint64_t bytes;
} Step;

_Static_assert((int)TYPE_ENCODED_COUNT < KNAPSACK_MOST_OFFERS, "a menu needs room for more types");

struct Ladder {
    Step steps[KNAPSACK_MOST_OFFERS]; /* the first has no type until they are filled */
};

/* A preset of floats names no family, so there a rule's type or else the format's own does. */
static const Type *leading_type(const Layout *layout)
{
    if (type_is_quantized(layout->preset->base))
        return layout->preset->base;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->tensors[i].type->kind == TYPE_KIND_SCALED)
            return layout->tensors[i].type;
    return type_get(layout->target.format->default_type);
}

static void list_widths(Menu *menu, const Type *leading)
{
    uint64_t own = TYPE_BIT(type_index(leading)), family = own;
    for (size_t i = G_N_ELEMENTS(families); i-- > 0 && !layout_holds_one_width(menu->layout);)
        family = families[i] & own ? families[i] : family;
    if (type_is_scaled_e2m1(leading) && !layout_holds_one_width(menu->layout))
        family |= TYPE_BIT(type_index(layout_e2m1_partner(menu->layout)));
    /* vLLM's usual kernel, Marlin, takes only 4 and 8 bits, so a plan that suits it keeps to them.
     */
    const uint64_t marlin = TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT8);
    if (own & marlin && menu->layout->catalog->export->readers & READER_VLLM)
        family &= marlin;
    menu->width_count = 1;
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
        if (family & ~UNBUDGETED & TYPE_BIT(id) &&
            format_holds(menu->layout->target.format, type_get(id)))
            menu->widths[menu->width_count++] = type_get(id);
}

static unsigned readers_of(const Layout *layout, size_t tensor, const Type *type)
{
    unsigned readers = layout->catalog->export->readers;
    if (type->kind != TYPE_KIND_SCALED)
        return readers;
    const View *view = encoder_view(&layout->catalog->tensors[tensor], type);
    return readers & layout->target.format->readers(
                         &layout_form(layout, tensor, type)->storage.coding, &view->shape);
}

static Step step_to(const Menu *menu, size_t tensor, const Type *type)
{
    const Layout *layout = menu->layout;
    const Form *form = layout_form(layout, tensor, type);
    Step step = {type, .bytes = gguf_padded(form->storage.bytes)};
    if (layout->catalog->name_rooms) {
        step.parts = (uint32_t)form->storage.parts.count;
        step.bytes = form->storage.bytes + form->header_room + (uint64_t)step.parts * OFFSETS_ROOM;
    }
    double weights = (double)MAX(catalog_weights(layout->catalog, tensor), 1);
    if (form->storage.copied || encoding_is_lossless(layout->catalog->tensors[tensor].view, type))
        return step;
    step.costs = menu->costs ? menu->costs->by_slot[slot_of(type)] : NULL;
    /* Each bit quarters the squared error. */
    step.cost =
        menu->costs ? NAN : (float)(weights * exp2(-16 * (double)form->storage.bytes / weights));
    return step;
}

static const Step *steps_of(Menu *menu, size_t tensor)
{
    const Layout *layout = menu->layout;
    Ladder *ladder = &menu->ladders[layout->catalog->kinds[tensor]];
    if (ladder->steps[0].type)
        return ladder->steps;
    ladder->steps[0] = step_to(menu, tensor, choose_kept_type(layout, tensor));
    unsigned readers =
        readers_of(layout, tensor, choose_fitting_type(layout, tensor, menu->leading));
    for (size_t i = 1; i < menu->width_count; i++) {
        const Type *type = choose_fitting_type(layout, tensor, menu->widths[i]);
        bool loads = (readers_of(layout, tensor, type) & readers) == readers;
        ladder->steps[i] = loads ? step_to(menu, tensor, type) : (Step){.cost = NAN};
    }
    return ladder->steps;
}

bool menu_covers(const Layout *layout, size_t tensor)
{
    return layout->choices[tensor].reason >= REASON_BUDGET &&
           !layout->catalog->tensors[tensor].unmixed && layout->catalog->facts[tensor].decodable;
}

static void add_step(const Menu *menu, size_t tensor, const Step *step, Offer *offer)
{
    const Catalog *catalog = menu->layout->catalog;
    offer->bytes += step->bytes << (menu->doubles_tied && catalog->tensors[tensor].tied);
    offer->bytes += step->parts ? (uint64_t)step->parts * catalog->name_rooms[tensor] : 0;
    offer->cost += step->costs ? step->costs[tensor] : step->cost;
}

Offer menu_present(const Menu *menu, size_t first_tensor)
{
    Offer offer = {0};
    FOR_FUSED (member, menu->layout->catalog, first_tensor) {
        Step step = step_to(menu, member, menu->layout->tensors[member].type);
        if (menu_covers(menu->layout, member))
            add_step(menu, member, &step, &offer);
    }
    return offer;
}

size_t menu_offers(Menu *menu, size_t first_tensor, Offer *offers)
{
    const Catalog *catalog = menu->layout->catalog;
    for (size_t i = 0; i < menu->width_count; i++)
        offers[i] = (Offer){.label = (uint8_t)i};
    FOR_FUSED (member, catalog, first_tensor) {
        if (!menu_covers(menu->layout, member))
            continue;
        const Step *steps = steps_of(menu, member);
        for (size_t i = 0; i < menu->width_count; i++)
            add_step(menu, member, &steps[i], &offers[i]);
    }
    /* A layer can always be kept. That comes last, as it is the largest, but wins every tie. */
    Offer kept = offers[0];
    kept.cost = isfinite(kept.cost) ? kept.cost : 0;
    size_t count = 0;
    for (size_t i = 1; i < menu->width_count; i++)
        if (isfinite(offers[i].cost) &&
            (offers[i].bytes < kept.bytes || offers[i].cost < kept.cost))
            offers[count++] = offers[i];
    offers[count++] = kept;
    return count;
}

const Type *menu_type(Menu *menu, size_t tensor, uint8_t label)
{
    return steps_of(menu, tensor)[label].type;
}

static bool is_in_part(const ExportTensor *tensor, MenuPart part)
{
    return part == MENU_ALL || footprint_is_of_experts(tensor) == (part == MENU_EXPERTS);
}

Menu *menu_new(const Layout *layout, const Costs *costs, MenuPart part, bool doubles_tied)
{
    Menu *menu = g_new(Menu, 1);
    *menu = (Menu){layout,
                   costs,
                   doubles_tied,
                   .leading = leading_type(layout),
                   .layers = g_array_sized_new(FALSE, FALSE, sizeof(size_t), (guint)layout->count),
                   .ladders = g_new0(Ladder, layout->catalog->kind_count)};
    list_widths(menu, menu->leading);
    menu->knapsack = knapsack_new(layout->count, menu->width_count);
    g_autofree bool *listed = g_new0(bool, layout->count);
    for (size_t i = 0; i < layout->count; i++) {
        if (listed[i] || !menu_covers(layout, i) || !is_in_part(&layout->catalog->tensors[i], part))
            continue;
        FOR_FUSED (member, layout->catalog, i)
            listed[member] = true;
        Offer offers[KNAPSACK_MOST_OFFERS];
        knapsack_add(menu->knapsack, offers, menu_offers(menu, i, offers));
        g_array_append_val(menu->layers, i);
    }
    return menu;
}

void menu_free(Menu *menu)
{
    if (!menu)
        return;
    g_array_unref(menu->layers);
    knapsack_free(menu->knapsack);
    g_free(menu->ladders);
    g_free(menu);
}

const Type **menu_types(Menu *menu, const uint8_t *labels)
{
    const Layout *layout = menu->layout;
    const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = layout->tensors[i].type;
    for (guint i = 0; i < menu->layers->len; i++)
        FOR_FUSED (member, layout->catalog, g_array_index(menu->layers, size_t, i))
            if (menu_covers(layout, member))
                types[member] = menu_type(menu, member, labels[i]);
    return types;
}
