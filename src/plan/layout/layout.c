#include "plan/layout/layout.h"

#include "formats/parts.h"
#include "plan/layout/name_collisions.h"
#include "plan/layout/steps.h"
#include "plan/resolved_target.h"

#include <string.h>

static StorageForm *add_form(const Layout *layout, size_t tensor, const Type *type)
{
    const Catalog *catalog = layout->catalog;
    StorageForm *form = g_new(StorageForm, 1);
    *form = (StorageForm){encoder_storage(&layout->target, &catalog->tensors[tensor], type),
                          .example = tensor};
    const Parts *parts = &form->storage.parts;
    form->entry_bytes = parts_entry_bytes(parts, layout_container(layout));
    for (const Part *part = parts->parts; part < parts->parts + parts->count; part++)
        form->padded_bytes += container_padded(layout_container(layout), part_bytes(part));
    const SchemeRequest *request = &layout->target.request;
    bool wants_groups =
        request->group && (!request->granularity_stated || request->granularity == PER_GROUP);
    form->regrouped = type->kind == TYPE_KIND_SCALED && wants_groups &&
                      catalog->facts[tensor].columns % request->group != 0 &&
                      form->storage.scheme.group != request->group;
    g_ptr_array_add(layout->forms, form);
    return form;
}

static inline StorageForm *form_for(const Layout *layout, size_t tensor, const Type *type)
{
    StorageForm **known =
        &layout->forms_by_kind[layout->catalog->kinds[tensor] * TYPE_SLOT_COUNT + slot_of(type)];
    /* The types that are only copied share a slot. */
    if (!*known || (*known)->storage.type != type)
        *known = add_form(layout, tensor, type);
    return *known;
}

const StorageForm *layout_form(const Layout *layout, size_t tensor, const Type *type)
{
    return form_for(layout, tensor, type);
}

bool layout_forbids(const Layout *layout, size_t tensor, const Type *type)
{
    return type == type_get(TYPE_NVFP4) && layout->catalog->tensors[tensor].tied &&
           layout->engines & ENGINE_LLAMA_CPP && !layout->plan->is_drop_in;
}

bool layout_allows(const Layout *layout, size_t tensor, const Type *type)
{
    const Format *format = layout->target.format;
    const Type *base = layout->preset->base;
    bool scaled = type->kind == TYPE_KIND_SCALED;
    if (scaled && layout_holds_one_width(layout) && base->kind == TYPE_KIND_SCALED &&
        type_bits(type) != type_bits(base))
        return false;
    if (scaled && type_bits(type) < 8 && layout->catalog->tensors[tensor].keeps_shape)
        return false;
    if (layout_forbids(layout, tensor, type))
        return false;
    return format_holds(format, type) && layout_form(layout, tensor, type)->storage.fits;
}

static const Type *default_mix_type(const Layout *layout)
{
    if (layout_holds_one_width(layout))
        return layout->float_type ? layout->float_type : layout->catalog->float_type;
    if (type_is_scaled_e2m1(layout->preset->base))
        return layout_e2m1_partner(layout);
    return format_mix_type(layout->target.format, layout->preset->base);
}

static void choose_mix_type(Layout *layout)
{
    const Format *format = layout->target.format;
    const char *name = plan_text(layout->plan, OPTION_MIX_TYPE);
    const Type *stated = name ? format_own_type(format, type_named(name)) : NULL;
    const Type *nearest = stated ? nearest_held_type(format, stated) : NULL;
    bool is_second_width =
        nearest && layout_holds_one_width(layout) && nearest->kind == TYPE_KIND_SCALED;
    layout->mix_type = nearest && !is_second_width ? nearest : default_mix_type(layout);
    if (stated && layout->mix_type != stated)
        warnings_add(layout->warnings, "mix-type-changed",
                     "the %s format cannot mix in %s%s; the mixed ratio uses %s", format->name,
                     stated->name, layout->catalog->export->one_width ? " for this model" : "",
                     layout->mix_type->name);
}

/* llama.cpp decides the types of a GGUF file's small tensors. */
static const Type *float_type_of(const Layout *layout)
{
    const Preset *preset = layout->preset;
    const char *dtype = plan_text(layout->plan, OPTION_DTYPE);
    if (layout->target.format->block_types || plan_is_off(layout->plan))
        return NULL;
    if (preset->base->kind == TYPE_KIND_FLOAT && !preset->copies)
        return preset->base;
    return dtype ? type_named(dtype) : NULL;
}

static bool check_sources(const Layout *layout, GError **error)
{
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (!layout->catalog->facts[i].decodable && layout->tensors[i].type != tensor->view->type)
            return status_fail(error,
                               "%s: %s is %s, which quantplan cannot decode; start from an "
                               "unquantized model, or --exclude that tensor to copy it",
                               layout->catalog->model->path, tensor->source_name,
                               tensor->view->type->name);
    }
    return true;
}

static void size_tensors(Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++) {
        Placement *tensor = &layout->tensors[i];
        StorageForm *form = form_for(layout, i, tensor->type);
        form->users++;
        tensor->form = form;
        tensor->bytes = form->storage.bytes;
        layout->weights += catalog_weights(layout->catalog, i);
        layout->substitutions += layout_is_substitute(layout, i);
        layout->quantized += type_is_quantized(tensor->type);
    }
}

static Layout *layout_start(const Catalog *catalog, const Plan *plan, const Imatrix *imatrix)
{
    const Format *format = catalog->export->format;
    Layout *layout = g_new(Layout, 1);
    *layout = (Layout){
        .catalog = catalog,
        .imatrix = format->takes_importance ? imatrix : NULL,
        .plan = plan_copy(plan),
        .method = &method_rtn,
        .target = catalog_target(catalog, plan),
        .tensors = g_new(Placement, catalog->count),
        .choices = g_new(TypeChoice, catalog->count),
        .count = catalog->count,
        .forms = g_ptr_array_new_with_free_func(g_free),
        .forms_by_kind = g_new0(StorageForm *, catalog->kind_count * TYPE_SLOT_COUNT),
        .fallbacks = g_new0(TypeFallback, catalog->kind_count),
        .one_file = output_is_one_file(plan, catalog->model, format),
        .shards = g_array_new(FALSE, FALSE, sizeof(Shard)),
        .engines = catalog->export->engines,
        .unmeasured = g_array_new(FALSE, FALSE, sizeof(MeasureRequest)),
        .warnings = warnings_new(),
    };
    layout->preset = resolve_target(plan, catalog->model, layout->warnings).preset;
    /* It followed from the source, which a manifest's writer does not see. */
    if (layout->preset->copies && !plan_text(plan, OPTION_TYPE))
        plan_put(layout->plan, OPTION_TYPE, PRESET_COPY, ORIGIN_PLANNER);
    layout->float_type = float_type_of(layout);
    choose_mix_type(layout);
    return layout;
}

static bool place(Layout *layout, GError **error)
{
    if (!cut_into_shards(layout, error) ||
        (layout_container(layout)->describes_model && !build_metadata(layout, error)) ||
        (layout->imatrix && !check_imatrix(layout, error)))
        return false;
    size_shards(layout);
    check_engine_limits(layout);
    return true;
}

bool layout_bytes_with(const Layout *layout, const Type *const *types, uint64_t *bytes,
                       GError **error)
{
    g_autoptr(Layout) other = layout_start(layout->catalog, layout->plan, layout->imatrix);
    other->wants_costs = layout->wants_costs;
    other->rtn_reason = layout->rtn_reason;
    memcpy(other->choices, layout->choices, layout->count * sizeof *other->choices);
    for (size_t i = 0; i < layout->count; i++)
        other->tensors[i].type = types[i];
    size_tensors(other);
    /* The method may add to the header. Its refusals are for the types that are chosen. */
    check_method(other, NULL);
    bool placed = place(other, error);
    *bytes = other->bytes;
    return placed;
}

Layout *layout_new(const Catalog *catalog, const Plan *plan, const Imatrix *imatrix,
                   const NmseEstimate *const *errors, const Costs *costs, GError **error)
{
    g_autoptr(Layout) layout = layout_start(catalog, plan, imatrix);
    if (!lay_out_projector(layout, error))
        return NULL;
    choose_costs(layout, costs);
    choose_auto_method(layout);
    if (!choose_types(layout, error) || !choose_by_budget(layout, error))
        return NULL;
    choose_by_ratio(layout, errors);
    if (!check_sources(layout, error))
        return NULL;
    size_tensors(layout);
    if (!name_collisions_check(layout, error) || !check_method(layout, error) ||
        !check_stream(layout, error) || !place(layout, error) || !check_shards(layout, error))
        return NULL;
    warn_of_options(layout);
    warn_of_outcome(layout);
    return g_steal_pointer(&layout);
}

void layout_free(Layout *layout)
{
    if (!layout)
        return;
    layout_free(layout->projector);
    plan_free(layout->plan);
    g_clear_pointer(&layout->metadata, gguf_metadata_free);
    g_free(layout->tensors);
    g_free(layout->choices);
    g_ptr_array_unref(layout->forms);
    g_free(layout->forms_by_kind);
    g_free(layout->fallbacks);
    g_array_unref(layout->shards);
    g_array_unref(layout->unmeasured);
    costs_unref(layout->costs);
    costs_unref(layout->interim_costs);
    g_free(layout->refusal);
    g_ptr_array_unref(layout->warnings);
    g_free(layout);
}
