/* Turns a model and a plan into a type, an offset, a size and a reason for every tensor. The
 * planner, `plan` and `run` all come through here, so the size on screen is the size on disk. */
#pragma once

#include "format/imatrix.h"
#include "plan/catalog.h"
#include "plan/plan.h"

/* In order of precedence. */
typedef enum {
    REASON_FIXED, /* never quantized */
    REASON_EXCLUDED,
    REASON_RULE,
    REASON_RATIO,
    REASON_PRESET
} Reason;

typedef struct {
    Reason reason;
    const Type *wanted; /* differs from the tensor's type where the rows did not fit it */
    const Value *rule;  /* the exclusion or rule that decided, or NULL */
} Choice;

typedef struct {
    const Type *type;
    uint64_t offset; /* in the file */
    uint64_t bytes;
} Placement;

typedef struct {
    const Catalog *catalog;
    const Imatrix *imatrix; /* or NULL */
    Plan *plan;             /* the layout's own copy */

    GgufMetadata *metadata;
    Placement *tensors; /* one for each of the catalog's */
    Choice *choices;
    size_t count;

    uint64_t bytes; /* of the whole file */
    uint64_t weights;
    size_t substitutions;
    size_t mix_candidates; /* layers that the mixed ratio could raise */
    size_t mix_raised;
    uint64_t mix_bytes; /* what raising them costs */
    size_t quantized;   /* tensors of a block type */
    size_t weighted;    /* those of them that the importance matrix covers */
    GPtrArray *warnings;
} Layout;

/* `imatrix` is the open file that plan_imatrix names, if any. It and the catalog must outlive the
 * layout. Makes every refusal that needs no weights, and reads none. */
Layout *layout_new(const Catalog *catalog, const Plan *plan, const Imatrix *imatrix,
                   GError **error);
void layout_free(Layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)

/* Everything in the file before the first tensor. */
GBytes *layout_header(const Layout *layout);

static inline double layout_bits_per_weight(const Layout *layout)
{
    return layout->weights ? 8.0 * (double)layout->bytes / (double)layout->weights : 0;
}

/* Whether the vocabulary is of the kind that --pre-tokenizer applies to. */
bool layout_uses_pre_tokenizer(const Layout *layout);

/* Why a tensor has its type: in a word or two, and as a new sentence. */
const char *layout_reason(const Layout *layout, size_t tensor);
char *layout_explain(const Layout *layout, size_t tensor);

/* The preset, or its base type and "pure". */
ShortText layout_type_name(const Layout *layout);

typedef struct {
    double factor; /* at least 1 */
    bool grows;
} Compression;

/* The file against the source's weights. */
Compression layout_compression(const Layout *layout);

/* What an option amounts to while the plan leaves it unstated, as a new string. */
char *layout_default(const Layout *layout, OptionId option);

/* Why an option can have no effect on this layout, or NULL if it can. */
const char *layout_ignores(const Layout *layout, OptionId option);
