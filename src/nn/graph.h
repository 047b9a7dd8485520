/* The computation of one block, as a list of nodes in the order that they are computed. Layers
 * build it by calling the operations in ops/ops.h. It holds shapes and names tensors; the weights
 * in memory are a Block, and the values of a batch are in a Pass (both in pass.h).
 *
 * Every node's value is a matrix with dense rows of `width` floats: a row for each token or,
 * between a router and the sum of its experts, a row for each pair of a token and an expert. */
#pragma once

#include "nn/weights.h"

typedef struct Op Op;
typedef struct Node Node;
typedef struct Graph Graph;
typedef struct NetworkLoader NetworkLoader;

enum { MAX_NODE_INPUTS = 5 };

/* A slot names a value that outlives its block: the residual stream, or other cross-layer state. */
enum { SLOT_NONE = -1, SLOT_RESIDUAL = 0 };

/* What a stateful operation keeps for each sequence, to go on from earlier tokens. */
typedef struct {
    size_t n_head, key_dim, value_dim; /* of a KV cache; value_dim is 0 if keys serve as values */
    size_t window;                     /* the positions that are attended to, or 0 for all */
    size_t state;                      /* the floats of a state whose size is fixed */
    const Node *owner;                 /* NULL, or the earlier block's node whose cache this uses */
} CacheShape;

struct Node {
    const Op *op;
    size_t index; /* in the graph */
    const Node *inputs[MAX_NODE_INPUTS];
    size_t width;
    const Node *router; /* NULL if rows are tokens; else the node whose Routing orders the rows */
    size_t n_expert;    /* of a router, whose width is the experts that each token uses */
    Parameter parameter;
    CacheShape cache;
    void *options;          /* the operation's own */
    int slot;               /* where the value is kept between passes, or SLOT_NONE */
    bool is_residual_input; /* it loads the graph's residual, whose slot the graph then replaces */
    bool is_result;         /* later graphs read it from that slot */
    size_t uses, last_use;  /* the nodes that read it, and the index of the last of them */
};

/* The most matrices that share an input. */
enum { MAX_GROUP_LINEARS = 8 };

typedef enum {
    GROUP_DENSE,  /* ordinary matrices */
    GROUP_ROUTER, /* matrices that score experts or gate them, which no method quantizes */
    GROUP_ROUTED, /* stacks [experts, rows, columns], of experts or of one matrix for each head */
} GroupKind;

/* The linear nodes of one kind that multiply the same input. It is all that calibration sees. */
typedef struct {
    const Graph *graph;
    GroupKind kind;
    size_t index; /* among the graph's groups */
    const Node *input;
    const Node *linears[MAX_GROUP_LINEARS]; /* each is a whole tensor, of `width` rows */
    size_t count;

    /* Positions in the graph, where position p lies just before node p. The group's first linear is
     * at `position`. Its sublayer, which reads the residual and adds to it, spans [begin, end):
     *
     *     position   1      2   3   4   5           6        7     8
     *     node       norm   q   k   v   attention   output   add
     *
     * Here begin is 1 and end is 8. The group of q, k and v is at 2, and that of output at 6. */
    size_t position, begin, end;
    const Node *residual_in, *residual_out; /* the second is before any norm that ends it */
    bool ends_sublayer;                     /* no group follows in the sublayer */
    /* g, if the group is one dense matrix and residual_out = residual_in + g (W input + bias);
     * otherwise 0. */
    float residual_gain;

    /* For GROUP_ROUTED: the node that turned a row for each token into the routed rows. */
    const Node *dispatch;
    size_t n_matrix; /* in each of the group's tensors: its experts, or 1 */
} LinearGroup;

/* Whether a routed group has a matrix for each head, which sees only that head's columns. */
static inline bool group_is_by_head(const LinearGroup *group)
{
    return group->dispatch->width < group->dispatch->inputs[0]->width;
}

/* Where each node's value and gradient lie in a pass's memory, in floats for each token. */
typedef struct {
    size_t *values, *gradients; /* by node */
    size_t floats;
} BufferPlan;

typedef enum { PASS_FORWARD, PASS_BACKWARD, PASS_KINDS } PassKind;

#define NO_BLOCK SIZE_MAX

struct Graph {
    size_t block; /* its index in the network, or NO_BLOCK */
    Node **nodes;
    size_t node_count;
    /* SLOT_RESIDUAL, unless this is a multi-token head that reads the final norm's result. */
    int residual_slot;
    const Node *output;  /* the residual that leaves it */
    LinearGroup *groups; /* in the order that they are computed */
    size_t group_count;
    uint64_t weight_count; /* that one token passes through */
    BufferPlan plans[PASS_KINDS];
    NetworkLoader *loader; /* while layers add to it */
};

/* The rows of weights that a group's input is proportional to, channel by channel. Dividing row
 * first_row + c of the parameter, and of its bias, by s[c], and multiplying column j of each of
 * the group's matrices by s[channel_of[j]], leaves the graph's results as they were. */
typedef struct {
    const Node *node; /* a norm, whose rows are its gains, or a dense linear node */
    size_t first_row, channels;
    uint32_t *channel_of; /* for each column of the input; freed with g_free */
} ScaleSource;

/* Returns false where no such rows exist. */
bool group_find_scale_source(const LinearGroup *group, ScaleSource *source);

/* The multiply-adds for each token of sequences of `length` tokens. */
uint64_t graph_cost(const Graph *graph, size_t length);

/* The group that holds a linear node, or NULL for any other node. */
const LinearGroup *graph_group_of(const Graph *graph, const Node *node);

/* Whether a node looks up rows of an embedding, and whether it does so by token. */
bool node_is_lookup(const Node *node);
bool node_is_token_lookup(const Node *node);

static inline size_t node_rows_per_token(const Node *node)
{
    return node->router ? node->router->width : 1;
}

/* Building. */

/* Appends a copy of `node`, with a copy of its options. Its rows are routed as those of its first
 * input are. Operations call it, and layers call operations. */
Node *graph_add(Graph *graph, Node node, const void *options, size_t options_size);
/* Makes a node a result of the graph, which later graphs read from a slot. */
void graph_keep(Graph *graph, Node *node, int slot);
/* Makes the nodes from `begin` on a sublayer, and groups its linear nodes. Its last node is
 * `residual` + `gain` * `change` or a norm of that, unless `change` is NULL. */
void graph_end_sublayer(Graph *graph, size_t begin, const Node *residual, const Node *change,
                        float gain);
/* Fills `plans`, once the graph is whole; see buffer_plan.c. */
void graph_plan_buffers(Graph *graph);
void graph_clear(Graph *graph);
