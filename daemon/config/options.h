// Every key of a spec is declared once, as a row of a table. Parsing, the errors, the check of what
// a reload may change and the JSON Schema (tools/schema) all follow from these tables.
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "daemon/config/reader.h"

// A key with `many` has one value, a list, or {file: PATH} with one value a line. This function
// takes one scalar, or calls reader_fail. A node from a list file is valid only during the call. If
// its line holds no entry or several, the function sets the reader's `values_in_line`.
typedef void value_taker(struct reader *reader, const struct node *value, void *context);

enum value_kind {
    VALUES_PLAIN,
    VALUES_HOSTS,
    VALUES_LITERALS, // may hold any character, so only a line that starts with '#' is a comment
};

struct list_file;

struct value_syntax {
    enum value_kind kind;
    value_taker *take;
    // Optional: called after the last value of each list file.
    void (*end_file)(struct reader *reader, const struct list_file *file, void *context);
    // Optional: takes {set: NAME}.
    void (*take_set)(struct reader *reader, const struct node *reference, void *context);
};

// Both hand every value to `take`, warn if there is none, and return a summary for the plan.
const char *read_values(struct reader *reader, const struct node *node, const char *what,
                        value_taker *take, void *context);
const char *read_values_as(struct reader *reader, const struct node *node, const char *what,
                           const struct value_syntax *syntax, void *context);

enum option_type {
    OPTION_CUSTOM, // parsed by the row's `read`
    OPTION_BOOLEAN,
    OPTION_NUMBER,     // from `least` to `most`
    OPTION_CHOICE,     // one of `words`, stored as its index
    OPTION_ACTION,     // one of `words`, stored as an enum action
    OPTION_DURATION,   // within `bounds`, stored in nanoseconds
    OPTION_RATE,       // within `bounds`, stored as a struct speed; one of `words` stores nothing
    OPTION_SIZE,       // at least `bounds[0]`, stored in bytes
    OPTION_TEXT,       // stored as a pointer, like the next two
    OPTION_NAME,       // text that is fit for logs and metric labels
    OPTION_PATH,       // relative to the spec
    OPTION_MAP,        // of `keys`, which fill the same struct unless the row has a `read`
    OPTION_LIST,       // of `least` to `most` of `item`; like the next, it is left to `read`
    OPTION_DICTIONARY, // the same under names that the spec chooses, such as `item->name`
};

// Whether `gpuwire check` prints a number or a choice as ", key: value".
enum option_shown { SHOWN_NEVER, SHOWN_IF_GIVEN, SHOWN_ALWAYS };

// What a row's `read` is given.
struct option_value {
    struct reader *reader;
    const char *what, *key; // the names of the map and of the key, for errors
    const struct node *map, *node;
    void *target, *field; // the struct that is being filled, and the row's member of it
    void *context;
};

struct config_option {
    const char *name, *help;
    enum option_type type;
    u32 offset, size;     // of the member that takes the value; see INTO
    const char *fallback; // the default, written as in a spec
    bool required;
    bool needs_restart; // a reload may not change it
    bool many;          // it also takes lists and list files, and is left to `read`
    enum option_shown shown;
    const char *const *needs; // it is valid only beside one of these keys,
    const char *advice;       // and this ends the error that says so

    u64 least, most;
    const char *const *words;
    const u32 *numbers;        // what each of a match key's `words` stands for
    const char *const *bounds; // the least and the most; a rate has them in packets, then in bits
    const struct config_option *keys, *item;

    // Optional: parses a special grammar, or checks and uses the stored value. It is called if the
    // key is given, in the order of the rows, after the plain values of all rows have been stored.
    void (*read)(const struct option_value *value);
    value_taker *take; // for a match key, in place of `read`

    // For the JSON Schema only.
    bool takes_sets;                // a value may be {set: NAME}
    const char *example;            // JSON for a list or a dictionary
    const char *pattern;            // a regular expression for other texts that are valid
    const char *const *respellings; // pairs of a part of `words` and a regular expression for it
    // The members of a JSON object, with ' for ". They replace the schema of a scalar type, extend
    // that of a map, and describe the names of a dictionary.
    const char *schema;
};

// A row. A table ends with {0}.
#define OPTION(key, help_text, ...) {.name = key, .help = help_text, __VA_ARGS__}
// A row that admits the keys of another table, which options_read leaves to that table's owner.
#define INCLUDE(table) {.keys = (table)}
#define OPTION_TABLE(...) ((const struct config_option[]){__VA_ARGS__, {0}})

// The parts of a row. The first word of a choice is its default.
#define INTO(owner, member) .offset = offsetof(owner, member), .size = sizeof(((owner *)0)->member)
#define BOOLEAN .type = OPTION_BOOLEAN
#define NUMBER(low, high) .type = OPTION_NUMBER, .least = (low), .most = (high)
#define CHOICE(first, ...) \
    .type = OPTION_CHOICE, .words = WORDS(first, __VA_ARGS__), .fallback = first
#define ACTION(first, ...) \
    .type = OPTION_ACTION, .words = WORDS(first, __VA_ARGS__), .fallback = first
#define DURATION(...) .type = OPTION_DURATION, .bounds = WORDS(__VA_ARGS__)
#define RATE(...) .type = OPTION_RATE, .bounds = WORDS(__VA_ARGS__)
#define MAP(table) .type = OPTION_MAP, .keys = (table)
#define LIST_OF(...) .type = OPTION_LIST, .item = OPTION_TABLE(__VA_ARGS__)
#define DICTIONARY_OF(...) .type = OPTION_DICTIONARY, .item = OPTION_TABLE(__VA_ARGS__)
#define ANY_SCALAR "'type': ['string', 'number', 'boolean']"
#define TEXT_OF(macro) __STRING(macro)
#define NUMBER_PATTERN "(0|[1-9][0-9]*|0x[0-9a-fA-F]+)"

#define FOR_EACH_OPTION(option, table)                                                     \
    for (const struct config_option *(option) = (table); (option)->name || (option)->keys; \
         (option)++)

// NULL if neither the table nor one that it includes has the key.
const struct config_option *option_find(const struct config_option *table, const char *key);

// Fails unless the node is absent, empty, or a map with only keys of the table.
void options_check_keys(struct reader *reader, const struct node *map, const char *what,
                        const struct config_option *table);

// Stores the values of the table's keys, or their defaults, in `target`. Other keys are ignored.
void options_read(struct reader *reader, const struct node *map, const char *what,
                  const struct config_option *table, void *target, void *context);

// Prints the rows that are `shown`, from the struct that options_read filled.
void options_describe(const struct config_option *table, const struct node *map, const void *target,
                      FILE *plan);

// The first key that needs a restart and differs between two filled structs, or NULL.
const char *options_changed(const struct config_option *table, const void *running,
                            const void *next);

// A row's `bounds` in words, such as "1us to 1h".
struct phrase option_bounds(const struct config_option *option);

// Indexed by enum action, and ends with NULL.
extern const char *const action_names[];
