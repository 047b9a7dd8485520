/* Turns a model and a plan into a type, a place, a size and a reason for every tensor. The
 * planner, `plan` and `run` all come through here, so the size on screen is the size on disk. */
#pragma once

#include "nn/inference_memory.h"
#include "plan/select/costs.h"

/* In order of precedence. */
typedef enum {
    REASON_FIXED, /* never quantized */
    REASON_EXCLUDED,
    REASON_RULE,
    REASON_SPARED, /* it keeps its type unless a rule names it */
    REASON_BUDGET,
    REASON_RATIO,
    REASON_PRESET
} Reason;

typedef struct {
    Reason reason;
    bool follows;          /* the rule names a tensor that is fused with this one */
    const Type *wanted;    /* differs from the tensor's type where the rows did not fit it */
    const PlanValue *rule; /* the exclusion or rule that decided, or NULL */
} TypeChoice;

/* How the tensors of one kind are stored in one type. */
typedef struct {
    TensorStorage storage;
    size_t entry_bytes;    /* of its parts in a header, without the tensor's name */
    uint64_t padded_bytes; /* of its parts in a file */
    bool regrouped;        /* its groups are not the stated ones */
    size_t users;          /* tensors */
    size_t example;        /* one of its kind */
} StorageForm;

/* A type that was asked for, and what the tensors of one kind take for it. */
typedef struct {
    const Type *wanted, *taken;
} TypeFallback;

typedef struct {
    const Type *type;
    const StorageForm *form;
    uint64_t bytes;
} Placement;

/* A file of weights, which holds a run of the tensors. */
typedef struct {
    size_t first, end;
    uint64_t data_start, bytes;
} Shard;

/* What --fit shares out besides the file; all zeros without it. */
typedef struct {
    uint64_t memory;
    uint64_t tied;         /* the second copy of a tied embedding */
    uint64_t ram, experts; /* with --ram: that memory, and the part of the file that it holds */
    InferenceMemory inference;
} FitBudget;

typedef struct Layout {
    const Catalog *catalog;
    const Imatrix *imatrix; /* or NULL */
    Plan *plan;             /* the layout's own copy */
    const Preset *preset;
    const Type *mix_type;
    const Type *float_type; /* what all float tensors become; NULL leaves each its own */
    FormatTarget target;

    Placement *tensors; /* one for each of the catalog's */
    TypeChoice *choices;
    size_t count;
    GPtrArray *forms;
    StorageForm **forms_by_kind; /* then by slot */
    TypeFallback *fallbacks;     /* the latest of each kind */

    bool one_file;
    GArray *shards;
    GgufMetadata *metadata; /* NULL unless the container describes the model */
    unsigned engines;       /* of Engine */

    uint64_t bytes; /* of all files of weights */
    uint64_t weights;
    size_t substitutions;
    size_t mix_candidates; /* matrices that the mixed ratio could raise */
    size_t mix_raised;
    uint64_t mix_bytes; /* what raising them costs */
    /* Of MeasureRequest: errors that order the mixed ratio and are not exactly known yet. Until
     * there are none, the layout is provisional. */
    GArray *unmeasured;
    /* What a budget or the ratio's order chooses by. While the costs that it wants are NULL, the
     * layout is provisional. */
    CostKind wants_costs;
    Costs *costs;
    Costs *interim_costs; /* by error, while a budget waits for sensitivity; or NULL */
    uint64_t budget;      /* the most bytes that the files may have; 0 without a budget */
    FitBudget fit;
    size_t quantized; /* tensors */
    size_t weighted;  /* those of them that the importance matrix covers */
    /* What the job runs: rtn beside a ready importance matrix, and where there is a refusal. */
    const Method *method;
    bool static_activations;
    ShortText rtn_reason;     /* why the method auto comes to rtn; empty if it does not */
    char *refusal;            /* why the method can be planned but not run, or NULL */
    struct Layout *projector; /* of the mmproj file that goes beside this one, or NULL */
    GPtrArray *warnings;
} Layout;

/* The catalog serves the plan, and `imatrix` is the open file that plan_imatrix names, if any; both
 * must outlive the layout. `errors` is NULL, or what is known of them by slot and tensor.
 * `costs` may be NULL, and count only if they serve the plan and are of the kind that it wants,
 * or can stand in for it.
 * Makes every refusal that needs no weights, and reads none. */
Layout *layout_new(const Catalog *catalog, const Plan *plan, const Imatrix *imatrix,
                   const NmseEstimate *const *errors, const Costs *costs, GError **error);
void layout_free(Layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)

static inline const Container *layout_container(const Layout *layout)
{
    return layout->target.format->container;
}

static inline bool layout_lacks_costs(const Layout *layout)
{
    return layout->wants_costs != COSTS_NONE && !layout->costs;
}

/* Whether the job runs the model first; and whether that changes tensors or gives them scales. */
static inline bool layout_calibrates(const Layout *layout)
{
    return method_calibrates(layout->method) || layout->static_activations;
}

static inline bool layout_refines(const Layout *layout)
{
    return layout->method->run || layout->static_activations;
}

/* What the layout asks of its method. The caller frees `storages`. */
MethodTarget layout_method_target(const Layout *layout);

/* Whether the types may change once more is measured. */
static inline bool layout_is_provisional(const Layout *layout)
{
    return layout->unmeasured->len > 0 || layout_lacks_costs(layout);
}

/* Whether a job would read the weights from the hub as it goes, and store none. */
bool layout_streams(const Layout *layout);

/* Whether the weights could lie in several files, and whether their names say K-of-N. */
bool layout_can_split(const Layout *layout);
bool layout_numbers_shards(const Layout *layout);
/* The GGUF keys of a shard, counted from 0, as a new list; NULL for other containers. */
GgufMetadata *layout_shard_metadata(const Layout *layout, guint shard);

/* Why the model does not support calibration, as a new string; NULL if it does. */
char *layout_why_not_run(const Layout *layout);

/* How the tensor would be stored in a type. It lasts as long as the layout. */
const StorageForm *layout_form(const Layout *layout, size_t tensor, const Type *type);
/* A new array of HfModule, for config.json. */
GArray *layout_modules(const Layout *layout);

/* Whether a rule could give the tensor that type. */
bool layout_allows(const Layout *layout, size_t tensor, const Type *type);

static inline bool layout_is_substitute(const Layout *layout, size_t tensor)
{
    const Placement *placed = &layout->tensors[tensor];
    return placed->type != layout->choices[tensor].wanted || placed->form->regrouped;
}

/* The method of a plan that names none, and the one in force. Neither is auto. */
const char *layout_unnamed_method(const Layout *layout);
const char *layout_method(const Layout *layout);
/* Whether the method auto chose to make a brief importance matrix. */
bool layout_calibrates_briefly(const Layout *layout);
/* What the method calibrates on. The request borrows the plan's text. */
CalibrationRequest layout_calibration(const Layout *layout, unsigned threads, Progress *progress);

/* Whether errors are weighed by an importance matrix, which may be one that the job makes. */
bool layout_has_importance(const Layout *layout);

/* The first tensor that llama-quantize would refuse to give its type, since the importance matrix
 * is missing or leaves it out; the count of tensors if there is none. */
size_t layout_first_lacking_importance(const Layout *layout);

static inline double layout_bits_per_weight(const Layout *layout)
{
    return layout->weights ? 8.0 * (double)layout->bytes / (double)layout->weights : 0;
}

/* The type that --mmproj names; NULL for auto and none. */
const Type *layout_stated_projector_type(const Layout *layout);

/* Whether the vocabulary is of the kind that --pre-tokenizer applies to. */
bool layout_uses_pre_tokenizer(const Layout *layout);

/* Why a tensor has its type: in a word or two, and as a new sentence. */
const char *layout_reason(const Layout *layout, size_t tensor);
char *layout_explain(const Layout *layout, size_t tensor);

/* The preset, or its base type and "pure", or what stands for a budget's mix. */
ShortText layout_type_name(const Layout *layout);

/* "asymmetric, groups of 64" */
ShortText layout_scheme_text(const QuantScheme *scheme);
/* The scheme of most tensors of the base type, or NULL if none has one. */
const QuantScheme *layout_main_scheme(const Layout *layout);

/* New strings: MODEL-TYPE and a suffix; and the stated output, or else such a name. */
char *layout_file_name(const Layout *layout, const char *suffix);
char *layout_output(const Layout *layout);
/* The output with this mark still in the type's place; and any path with the mark filled in. */
#define LAYOUT_TYPE_MARK "{type}"
char *layout_output_pattern(const Layout *layout);
char *layout_fill_path(const Layout *layout, const char *pattern);

typedef struct {
    double factor; /* at least 1 */
    bool grows;
} Compression;

/* The result against the source's weights. */
Compression layout_compression(const Layout *layout);

/* What an option amounts to while the plan leaves it unstated, as a new string. */
char *layout_default(const Layout *layout, OptionId option);

/* Why an option can have no effect on this layout, or NULL if it can. */
const char *layout_ignores(const Layout *layout, OptionId option);
