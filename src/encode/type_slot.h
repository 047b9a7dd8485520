/* Indices for tables that have an entry for each type that a tensor can be given. */
#pragma once

#include "export/export.h"

/* A type as one byte: its TypeId, or the last slot for a tensor that is copied as it is. */
typedef uint8_t TypeSlot;
#define TYPE_SLOT_COPIED ((TypeSlot)TYPE_NAMED_COUNT)
#define TYPE_SLOT_COUNT ((TypeSlot)(TYPE_NAMED_COUNT + 1))

typedef uint64_t TypeSlotSet; /* a bit for each */
_Static_assert(TYPE_SLOT_COUNT <= 8 * sizeof(TypeSlotSet), "TypeSlotSet needs more bits");

static inline TypeSlot slot_of(const Type *type)
{
    return (TypeSlot)MIN(type_index(type), TYPE_SLOT_COPIED);
}

static inline const Type *slot_type(TypeSlot slot, const ExportTensor *tensor)
{
    return slot == TYPE_SLOT_COPIED ? tensor->view->type : type_get(slot);
}
