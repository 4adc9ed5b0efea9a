// An index from keys to numbered items, such as rules or patterns. It holds only the keys' hashes,
// so a look-up yields candidates, which the caller must still test. They come in order, a group of
// 32 numbers at a time.
#pragma once

#include "kernels/abi/program.h"
#include "kernels/util/text.h"

enum { GROUP_ITEMS = 32, NO_GROUP = 0x7fffffff };

struct item_group {
    u32 number; // of its first item, divided by GROUP_ITEMS
    u32 items;  // a bit for each
};

// The table uses open addressing, and an empty slot has no items.
struct key_slot {
    u32 key;
    u32 later; // offset of the key's other groups, in order and up to NO_GROUP; 0 for none
    struct item_group first;
};

// Which keys to derive from a text: a bit for each length in use, less one.
struct text_shapes {
    u64 prefixes, suffixes;
    u32 windows; // runs of bytes anywhere in the text
    u32 whole;
};

enum { MOST_AFFIX_BYTES = 64, SHORT_WINDOW_BYTES = 3, LONG_WINDOW_BYTES = 8 };

// Keys of different kinds start from different values.
enum key_seed { KEY_ALWAYS = 1, KEY_WHOLE, KEY_PREFIX, KEY_SUFFIX, KEY_WINDOW, KEY_SEED_COUNT };

// The candidates in the first group from `from` on that has any.
struct candidates {
    struct item_group group;
    u32 from;
    u32 next; // the next group that has any
};

DEVICE struct candidates candidates_from(u32 group) {
    return (struct candidates){.group = {.number = NO_GROUP}, .from = group, .next = NO_GROUP};
}

DEVICE u32 fnv_step(u32 hash, u8 byte) { // FNV-1a
    return (hash ^ byte) * 0x01000193U;
}

// Keys are blind to the case of letters.
DEVICE u8 key_folded(u8 byte) {
    return byte | 0x20;
}

DEVICE u32 key_step(u32 key, u8 byte) {
    return fnv_step(key, key_folded(byte));
}

DEVICE u32 key_of_number(u32 seed, u64 number) {
    return ((number ^ number >> 29) + seed * 0xbf58476d1ce4e5b9) * 0x9e3779b97f4a7c15 >> 32;
}

DEVICE u32 key_seeded(u32 field, u32 seed) {
    return (field * KEY_SEED_COUNT + seed) * 0x9e3779b1U;
}

DEVICE u32 key_of_text(u32 key, struct text text) {
    ROLLED
    for (u32 i = 0; i < text.length; i++)
        key = key_step(key, text.bytes[i]);
    return key;
}

DEVICE u64 window_step(u64 window, u8 byte) {
    return window << 8 | key_folded(byte);
}

DEVICE u32 key_of_window(u32 field, u64 window, u32 bytes) {
    return key_of_number(key_seeded(field, KEY_WINDOW), window << (64 - 8 * bytes));
}

DEVICE u32 key_first_slot(u32 count, u32 key) {
    return (u64)(key * 0x85ebca6bU) * count >> 32;
}

// The slot that holds the key, or the empty one where it belongs.
DEVICE u32 key_slot_find(const struct key_slot *slots, u32 count, u32 key) {
    u32 i = key_first_slot(count, key);
    ROLLED
    while (slots[i].first.items && slots[i].key != key)
        i = (i + 1) & (count - 1);
    return i;
}

DEVICE_CALL struct candidates candidates_add_slot(struct candidates found,
                                                  const struct program *program,
                                                  const struct key_slot *slot) {
    const struct item_group *later = PROGRAM_AT(program, struct item_group, slot->later);
    ROLLED
    for (struct item_group group = slot->first; group.number < found.next; group = *later++) {
        if (group.number > found.group.number) {
            found.next = group.number;
        } else if (group.number == found.group.number) {
            found.group.items |= group.items;
        } else if (group.number >= found.from) {
            found.next = found.group.number;
            found.group = group;
        }
        if (!slot->later)
            break;
    }
    return found;
}

DEVICE struct candidates candidates_add(struct candidates found, const struct program *program,
                                        struct table index, u32 key) {
    const struct key_slot *slots = PROGRAM_AT(program, struct key_slot, index.offset);
    const struct key_slot *slot = slots + key_slot_find(slots, index.count, key);
    return slot->first.items ? candidates_add_slot(found, program, slot) : found;
}

// Looks up every key that the text has in these shapes.
DEVICE_CALL struct candidates candidates_add_text(struct candidates found,
                                                  const struct program *program, struct table index,
                                                  const struct text_shapes *shapes, u32 field,
                                                  struct text text) {
    if (shapes->whole)
        found =
            candidates_add(found, program, index, key_of_text(key_seeded(field, KEY_WHOLE), text));
    ROLLED
    for (u32 seed = KEY_PREFIX; seed <= KEY_SUFFIX; seed++) {
        u64 lengths = seed == KEY_PREFIX ? shapes->prefixes : shapes->suffixes;
        u32 key = key_seeded(field, seed);
        ROLLED
        for (u32 i = 0; lengths && i < text.length; i++, lengths >>= 1) {
            key = key_step(key, text.bytes[seed == KEY_PREFIX ? i : text.length - 1 - i]);
            if (lengths & 1)
                found = candidates_add(found, program, index, key);
        }
    }
    ROLLED
    for (u32 widths = shapes->windows; widths; widths &= widths - 1) {
        u32 bytes = lowest_bit(widths) + 1;
        u64 window = 0;
        ROLLED
        for (u32 i = 0; i < text.length; i++) {
            window = window_step(window, text.bytes[i]);
            if (i + 1 >= bytes)
                found = candidates_add(found, program, index, key_of_window(field, window, bytes));
        }
    }
    return found;
}

// Removes and returns the first candidate. There must be one.
DEVICE u32 candidates_take(struct candidates *found) {
    u32 bit = lowest_bit(found->group.items);
    found->group.items &= found->group.items - 1;
    return found->group.number * GROUP_ITEMS + bit;
}
