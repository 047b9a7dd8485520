/* The one table of formats. A row says which container the format uses, what it can hold and who
 * loads it. Code outside the formats asks a row for such a property, and never which row it is.
 *
 * A format built on safetensors stores each quantized layer as a few tensors, its parts, and its
 * row packs and unpacks them. */
#pragma once

#include "formats/parts.h"

/* The programs that can load a result. */
typedef enum {
    ENGINE_LLAMA_CPP = 1 << 0,
    ENGINE_TRANSFORMERS = 1 << 1,
    ENGINE_VLLM = 1 << 2,
    ENGINE_MLX_LM = 1 << 3,
    ENGINE_AUTOAWQ = 1 << 4,
    ENGINE_COMFYUI = 1 << 5,
    ENGINE_QUANTPLAN = 1 << 6
} Engine;

/* What a matrix is to a Hugging Face model. */
typedef enum {
    LAYER_LINEAR,
    LAYER_TRANSPOSED, /* a linear layer stored as [inputs, outputs] */
    LAYER_EMBEDDING,  /* of tokens */
    LAYER_TABLE,      /* any other table that is looked up */
    LAYER_OUTPUT,     /* over the vocabulary, so that it may be tied */
    LAYER_HEAD,       /* any other last layer */
    LAYER_ROUTER,
    LAYER_RAW, /* the format's engines need it as plain floats */
    LAYER_KIND_COUNT
} LayerKind;

#define LAYER_BIT(kind) (1U << (kind))
#define LINEAR_LAYERS (LAYER_BIT(LAYER_LINEAR) | LAYER_BIT(LAYER_OUTPUT) | LAYER_BIT(LAYER_HEAD))

typedef enum { SCHEME_UNSTATED, SCHEME_SYMMETRIC, SCHEME_ASYMMETRIC, SCHEME_DYNAMIC } SchemeOption;

typedef enum { ACTIVATIONS_UNSTATED, ACTIVATIONS_DYNAMIC, ACTIVATIONS_STATIC } ActivationsOption;

/* What a plan asks of every scaled type. A format grants what it can, and otherwise the nearest. */
typedef struct {
    SchemeOption scheme;
    bool granularity_stated, double_quant_stated;
    Granularity granularity;
    uint32_t group; /* 0 when unstated */
    bool double_quant;
    RangeMethod range;
    double percentile;
    ActivationsOption activations;
    bool packed_by_rows;
    const Type *float_type; /* F32, F16 or BF16: what engines will load the model as */
    /* The greatest length that divides the rows of every layer that could be quantized. */
    uint64_t common_columns;
    bool one_group; /* the engines of this model need its layers' groups to be of one length */
} SchemeRequest;

/* A matrix of the model, for config.json. */
typedef struct {
    const char *module;        /* its name in the format's engines */
    const QuantScheme *scheme; /* NULL where it stays float */
} HfModule;

typedef struct Format {
    const char *name;
    const Container *container;
    const char *suffix; /* ends an output's default name; may be NULL without `single_file` */
    bool single_file;   /* never a folder */
    bool needs_config;  /* its engines load a folder; the others' layers describe themselves */

    /* What it can hold. */
    uint64_t types;         /* a TYPE_BIT for each type that it quantizes to */
    uint64_t decoded_types; /* of those: a source's layers keep them only if the plan asks */
    TypeId default_type;    /* where a plan names the format alone */
    /* Each type is a block with its scheme built in, and the engine sets the small tensors' float
     * types, so a SchemeRequest has no effect. */
    bool block_types;
    /* Its presets are recipes that mix many types, and the file records which. A budget takes the
     * recipe's place, and what no type of a recipe fits becomes F16. */
    bool mixes_types;
    /* Its types are no one engine's, so a plan that names only the type may get another format. */
    bool generic_types;
    bool one_width;       /* all quantized layers have the same number of bits */
    unsigned layer_kinds; /* a LAYER_BIT for each kind that its engines can load quantized */
    bool any_matrix;      /* it quantizes a matrix whatever its name, and as it is stored */
    bool refuses_experts; /* transformers cannot merge its numbered experts into one parameter */
    bool untransposes;    /* it stores LAYER_TRANSPOSED as [outputs, inputs], and does not say so */
    bool keeps_input_settings; /* a layer that is encoded again keeps its source's input scale */

    /* Which options and methods apply. */
    bool takes_importance;  /* its encoders weight errors by an importance matrix */
    bool takes_awq;         /* the awq method serves it */
    bool takes_activations; /* --activations: it records how inputs are quantized */
    bool has_versions;      /* --awq-version: it has several packings */
    bool has_families;      /* --family: a model family's rules choose its layers, by module name */
    bool implies_awq;       /* its files are taken to come from AWQ, and may hold AWQ's scales */

    /* Who loads it. */
    unsigned loaded_by;   /* of Engine: all that can, given a model and schemes that suit them */
    bool own_layout;      /* only quantplan loads its quantized layers, so it is the last resort */
    bool fuses;           /* vLLM reads it, so q, k and v, and gate and up, must be alike */
    bool channel_experts; /* vLLM takes its packed experts per channel, and not only in groups */
    const char *vllm_schemes; /* what vLLM takes of it; NULL where that depends on the type */

    /* These three may be NULL. */

    /* The float type to use, where the format cannot store every one. */
    const Type *(*float_type)(const Type *wanted);
    /* What the mixed ratio raises `base` to by default; see format_mix_type. */
    const Type *(*mix_type)(const Type *base);
    /* Advice, such as "--type int2 goes lower", for a budget that `base` cannot meet; or NULL. */
    const char *(*narrower_types)(const Type *base);

    /* The rest is NULL with `block_types`. A `shape` is that of a matrix of weights, [outputs,
     * inputs]. */

    /* The scheme nearest to the request; false if none of that type fits the shape. */
    bool (*choose_scheme)(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme);
    /* Of Engine. A model loads in those that all of its schemes have. */
    unsigned (*engines)(const QuantScheme *scheme, const Shape *shape);
    Parts (*parts)(const QuantScheme *scheme, const Shape *shape);
    /* Writes what a span adds to each part. The span that starts the tensor also writes the parts
     * that are the same for every span. Safe on any thread. */
    bool (*pack)(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
                 const PartWriter *writer, GError **error);
    /* Adds what engines need to config.json; may be NULL. Called only if something is quantized. */
    void (*describe)(json_t *config, const HfModule *modules, size_t count);
    /* Why transformers could not load those modules together, and what to change; or NULL. May be
     * NULL, and is asked only of an export with `one_group`. */
    const char *(*clash)(const json_t *config, const HfModule *modules, size_t count);

    /* Moves the parts of every layer of this format from the table to `layers` (StoredLayer).
     * Finding none is no error; a layer that is corrupt, or of a variant that cannot be decoded,
     * is one. `config` may be NULL. */
    bool (*find_layers)(PartTable *table, const json_t *config, GPtrArray *layers, GError **error);
    /* Fills what scheme_decode reads, for a span that is aligned as `pack`'s are. */
    bool (*unpack)(const StoredLayer *layer, QuantizedSpan *span, GError **error);
    /* Gives whole blocks of an MXFP4 or NVFP4 layer's weights as GGUF lays them out, with every bit
     * of their codes and scales. May be NULL. */
    bool (*read_blocks)(const StoredLayer *layer, uint64_t first, size_t count, void *blocks,
                        GError **error);
} Format;

#define TYPE_BIT(id) (UINT64_C(1) << (id))
_Static_assert(TYPE_NAMED_COUNT <= 64, "a set of types needs room for more");

/* For selecting one; NULL if there is none. */
const Format *format_named(const char *name);
/* Both lists end in NULL. */
const Format *const *format_all(void);
const char *const *format_names(void);
/* Those that are read but never written, ended by NULL. Their rows have only a name, `needs_config`
 * and the functions that read. */
const Format *const *format_sources_only(void);

/* Every format holds F16, BF16 and F32. */
bool format_holds(const Format *format, const Type *type);

/* Whether a source's layer of that type stays in it where the plan leaves the layer alone. */
bool format_keeps(const Format *format, const Type *type);
/* The type that the mixed ratio raises `base` to, unless the plan names one. */
const Type *format_mix_type(const Format *format, const Type *base);
/* Whether the format's engines can load that kind of layer quantized. */
bool format_quantizes(const Format *format, LayerKind kind);
/* The type, or its counterpart if the format holds that instead. */
const Type *format_own_type(const Format *format, const Type *type);

/* The scheme that a type has where a format sets no limits, with F32 scales: a place for
 * `choose_scheme` to start. An unstated group is the longest of 128, 64 and 32 that divides the
 * rows, if any does. */
QuantScheme format_default_scheme(const Type *type, const SchemeRequest *request,
                                  const Shape *shape);

/* Of a zero-ended list of lengths, the one that divides `columns` and is nearest to `wanted`,
 * preferring shorter ones; 0 if none divides. */
uint32_t format_nearest_group(uint32_t wanted, uint64_t columns, const uint32_t *allowed);

/* Whether a list of strings has the model's model_type; and that or one of a model within it. */
bool format_lists_model(const json_t *types, const json_t *config);
bool format_lists_model_within(const json_t *types, const json_t *config);

/* PyTorch's name for F16, BF16 or F32. */
const char *format_torch_dtype(const Type *type);
/* The quantization_config of a model or of its text model, if it has that quant_method. */
const json_t *format_config_section(const json_t *config, const char *method);

/* A new list of the modules that stay float, for transformers to skip. */
json_t *format_float_modules(const HfModule *modules, size_t count);

/* The rows, for the folders of formats and their exports. */
extern const Format format_gguf, format_compressed_tensors, format_awq, format_bitsandbytes,
    format_mlx, format_comfyui, format_own_layout, format_gptq, format_modelopt,
    format_mxfp4_stacks;
