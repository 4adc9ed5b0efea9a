// Text for the bodies of generated messages.
#include <pthread.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "tools/bench/connections.h"

enum { PROSE_BYTES = 4 << 20, MAX_PHRASE_BYTES = 512 };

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

static char prose[PROSE_BYTES + MAX_PHRASE_BYTES]; // the last phrase runs over the end

static u32 pick(u32 choices) {
    static u64 random;
    random = random * 6364136223846793005 + 1442695040888963407;
    return (u32)(random >> 33) % choices;
}

static char *put_phrase(char *end, const char *phrase) {
    for (; *phrase; phrase++) {
        if (*phrase == '@') {
            for (u32 syllables = 1 + pick(3); syllables; syllables--) {
                end = stpcpy(end, onsets[pick(COUNT_OF(onsets))]);
                end = stpcpy(end, rhymes[pick(COUNT_OF(rhymes))]);
            }
        } else if (*phrase == '#') {
            for (u32 digits = 1 + pick(5); digits; digits--)
                *end++ = (char)('0' + pick(10));
        } else {
            *end++ = *phrase;
        }
    }
    return end;
}

static void write_prose(void) {
    for (char *end = prose; end < prose + PROSE_BYTES;)
        end = put_phrase(end, phrases[pick(COUNT_OF(phrases))]);
}

void prose_fill(u8 *bytes, u32 length, u32 seed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, write_prose);
    u32 from = seed * 0x9e3779b1U % PROSE_BYTES;
    for (u32 at = 0, piece; at < length; at += piece, from = 0) {
        piece = min_u32(length - at, PROSE_BYTES - from);
        memcpy(bytes + at, prose + from, piece);
    }
}
