#include "tools/bench/prose.h"

#include <pthread.h>
#include <string.h>

#include "daemon/base/memory.h"

enum { PROSE_BYTES = 4 << 20 };

// In these, @ stands for a word and # for a number.
static const char *const phrases[] = {
    "<li class=\"item\"><a href=\"/@/@-#\">@ @, @</a> with a @ @ and # @.</li>\n",
    "{\"id\": #, \"@\": #.#, \"@\": [#, #], \"note\": \"@ @ of the @\"}\n",
    "<p>The @ @ @ before @ on the @, and @ are @ for a @.</p>\n",
    "<img src=\"https://@.example/@/#.png\" alt=\"@ @\">\n",
    "function @(@, @) { return @.@(#); }\n",
};

static const char *const onsets[] = {"b", "c",  "d",  "f",  "g",  "h",  "l",  "m", "n", "p", "r",
                                     "s", "st", "tr", "th", "ch", "pr", "sh", "w", "t", "v", ""};
static const char *const rhymes[] = {"a",  "e",  "i",  "o",  "u",  "an", "en",  "in",  "on", "er",
                                     "ar", "or", "es", "al", "ed", "it", "ing", "ion", "ou", "ea"};

struct writer {
    u8 text[PROSE_BYTES];
    u32 length;
    u64 random;
};

static struct writer prose;

static u32 pick(u32 choices) {
    prose.random = prose.random * 6364136223846793005 + 1442695040888963407;
    return (u32)(prose.random >> 33) % choices;
}

static void put(char byte) {
    if (prose.length < PROSE_BYTES)
        prose.text[prose.length++] = (u8)byte;
}

static void put_all(const char *text) {
    while (*text)
        put(*text++);
}

static void put_word(void) {
    for (u32 syllables = 1 + pick(3); syllables; syllables--) {
        put_all(onsets[pick(COUNT_OF(onsets))]);
        put_all(rhymes[pick(COUNT_OF(rhymes))]);
    }
}

static void put_number(void) {
    for (u32 digits = 1 + pick(5); digits; digits--)
        put((char)('0' + pick(10)));
}

static void write_prose(void) {
    while (prose.length < PROSE_BYTES) {
        for (const char *at = phrases[pick(COUNT_OF(phrases))]; *at; at++) {
            if (*at == '@')
                put_word();
            else if (*at == '#')
                put_number();
            else
                put(*at);
        }
    }
}

void prose_fill(u8 *bytes, u32 length, u32 seed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, write_prose);
    u32 from = seed * 0x9e3779b1U % PROSE_BYTES;
    for (u32 at = 0, piece; at < length; at += piece, from = 0) {
        piece = min_u32(length - at, PROSE_BYTES - from);
        memcpy(bytes + at, prose.text + from, piece);
    }
}
