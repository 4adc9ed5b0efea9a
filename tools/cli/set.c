#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/control_protocol.h"
#include "daemon/base/files.h"
#include "daemon/base/units.h"
#include "daemon/sets/values.h"
#include "lib/threads.h"
#include "tools/cli/set_values.h"

enum verb { VERB_ADD, VERB_REMOVE, VERB_LIST };
static const char *const verbs[] = {"add", "remove", "list", NULL};

#define HUNG_UP "the daemon hung up in the middle of its answer"

// --for in milliseconds, or 0. Bans are often given in days, which no other time is.
static u64 option_lifetime_ms(const struct arguments *arguments) {
    enum { MOST_DAYS = 10000 };
    const char *given = option_value(arguments, "for");
    if (!given)
        return 0;
    char text[64];
    size_t length = snprintf(text, sizeof text, "%s", given);
    bool in_days = length && length < sizeof text && text[length - 1] == 'd';
    if (in_days)
        text[length - 1] = 'h';
    u64 ns = 0;
    u64 ms = parse_duration(text, &ns) ? ns / NS_PER_US * (in_days ? 24 : 1) / 1000 : 0;
    if (!ms || ms > MOST_DAYS * 24ULL * 3600 * 1000 || length >= sizeof text)
        usage_error("--for cannot be %s; allowed: 1ms to %dd, such as 90s, 10min, 1h or 7d",
                    quoted(given).text, MOST_DAYS);
    return ms;
}

// The line comes a byte at a time, to leave what follows it in the socket.
static bool receive_type(int daemon, enum set_type *type, struct error *error) {
    u8 line[32];
    size_t length = 0;
    for (u8 byte = 0; byte != '\n' && length < sizeof line && recv(daemon, &byte, 1, 0) == 1;)
        line[length++] = byte;
    u32 version = set_read_first_line(&(struct set_bytes){line, length}, type);
    return version == SET_FORMAT_VERSION ||
           fail(error, version ? "the daemon is of another release; upgrade it" : HUNG_UP);
}

struct listing {
    enum set_type type;
    struct vector stream;
    struct vector records; // of struct set_record, which point into `stream`
};

static bool receive_list(int daemon, struct listing *list, struct error *error) {
    file_read_rest(daemon, &list->stream);
    struct set_bytes stream = {list->stream.data, list->stream.length};
    for (struct set_bytes records; set_read_block(&stream, list->type, &records) == BLOCK_SOUND;) {
        if (!records.length)
            return true;
        for (struct set_record record; set_read_record(&records, &record);)
            vector_append(&list->records, &record, sizeof record);
    }
    return fail(error, HUNG_UP);
}

static int compare_values(const void *left, const void *right) {
    const struct set_record *a = left;
    const struct set_record *b = right;
    int order = memcmp(a->key + 1, b->key + 1, min_u32(a->key_length, b->key_length) - 1);
    order = order ? order : a->key_length - b->key_length;
    return order ? order : a->key[0] - b->key[0];
}

// IPv4 comes first.
static int compare_prefixes(const void *left, const void *right) {
    const struct set_record *a = left;
    const struct set_record *b = right;
    return a->key_length != b->key_length ? a->key_length - b->key_length : compare_values(a, b);
}

// A value needs no escapes. The text form can be read again, since its expiry is a comment.
static void print_entry(enum set_type type, struct set_record record, u64 now_ms, bool json) {
    struct set_value_text value = set_value_print(type, record);
    if (record.expires_ms == SET_EXPIRES_NEVER) {
        printf(json ? "{\"value\": \"%s\", \"expires\": null, \"seconds_left\": null}" : "%s\n",
               value.text);
        return;
    }
    char date[48] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(record.expires_ms / 1000)}, &parts))
        strftime(date, sizeof date, "%FT%TZ", &parts);
    u64 left = record.expires_ms > now_ms ? (record.expires_ms - now_ms + 999) / 1000 : 0;
    printf(json ? "{\"value\": \"%s\", \"expires\": \"%s\", \"seconds_left\": %llu}"
                : "%-18s # expires %s, in %llus\n",
           value.text, date, left);
}

static int list(int daemon, enum set_type type, bool json) {
    struct listing list = {.type = type};
    struct error error;
    bool received = receive_list(daemon, &list, &error);
    struct set_record *records = list.records.data;
    size_t count = received ? VECTOR_COUNT(&list.records, struct set_record) : 0;
    if (count)
        qsort(records, count, sizeof *records,
              type == SET_OF_HOSTS ? compare_values : compare_prefixes);
    u64 now_ms = set_clock_ms();
    for (size_t i = 0; i < count; i++) {
        if (json)
            fputs(i ? ",\n " : "[", stdout);
        print_entry(type, records[i], now_ms, json);
    }
    if (json && received)
        puts(count ? "]" : "[]");
    vector_free(&list.records);
    vector_free(&list.stream);
    return received ? EXIT_OK : report(&error, EXIT_RUNTIME);
}

// All values are checked before the first is sent, so a bad one leaves the set as it was.
static int change(int daemon, enum set_type type, char **values, struct vector *input,
                  u64 expires_ms) {
    struct set_writer writer = {0};
    struct error error;
    bool valid = true;
    for (; valid && *values; values++)
        valid = strcmp(*values, "-") == 0 ||
                set_value_parse(type, *values, false, expires_ms, &writer, &error);
    valid =
        valid && (!input->data || set_text_parse("-", input, type, expires_ms, &writer, &error));
    set_write_end(&writer);
    if (valid)
        file_write_all(daemon, &writer.bytes); // if it fails, the answer or its absence says why
    vector_free(&writer.bytes);
    return valid ? control_await_answer(daemon) : report(&error, EXIT_USAGE);
}

static enum verb check_usage(const struct arguments *arguments) {
    const char *word = arguments->operands[0];
    const char *value = arguments->operands[2];
    int verb = word_index(word, verbs);
    if (verb < 0)
        usage_error("set cannot do %s; %sallowed: %s", quoted(word).text,
                    suggestion(word, verbs).text, alternatives(verbs).text);
    if (verb == VERB_LIST && value)
        usage_error("unexpected argument %s; usage: gpuwire set list SET", quoted(value).text);
    if (verb != VERB_LIST && !value)
        usage_error("a value is missing, or '-' for standard input; usage: gpuwire set %s SET "
                    "VALUE...",
                    verbs[verb]);
    if (verb != VERB_ADD && option_value(arguments, "for"))
        usage_error("--for is only for 'set add'");
    if (verb != VERB_LIST && option_value(arguments, "json"))
        usage_error("--json is only for 'set list'");
    return verb;
}

static int ask(const struct arguments *arguments, enum verb verb, struct vector *input,
               u64 lifetime_ms) {
    json_t *request = json_pack("{s:s, s:s, s:b}", "verb", "set", "set", arguments->operands[1],
                                "list", verb == VERB_LIST);
    if (!request)
        usage_error("no set is named %s", quoted(arguments->operands[1]).text);
    int daemon;
    int status = control_ask(option_runtime_dir(arguments), request, &daemon);
    json_decref(request);
    if (status != EXIT_OK)
        return status;
    enum set_type type = 0;
    struct error error;
    u64 expires_ms = lifetime_ms ? set_clock_ms() + lifetime_ms : SET_EXPIRES_NEVER;
    if (!receive_type(daemon, &type, &error))
        status = report(&error, EXIT_RUNTIME);
    else if (verb == VERB_LIST)
        status = list(daemon, type, option_value(arguments, "json"));
    else
        status =
            change(daemon, type, arguments->operands + 2, input, verb == VERB_ADD ? expires_ms : 0);
    close(daemon);
    return status;
}

// Standard input is read first, so that a slow download keeps no connection to the daemon open.
static int set(const struct arguments *arguments) {
    enum verb verb = check_usage(arguments);
    u64 lifetime_ms = option_lifetime_ms(arguments);
    bool has_input = word_index("-", (const char *const *)arguments->operands + 2) >= 0;
    struct vector input = {0};
    struct error error;
    int status = !has_input || set_text_read("-", &input, &error)
                     ? ask(arguments, verb, &input, lifetime_ms)
                     : report(&error, EXIT_RUNTIME);
    vector_free(&input);
    return status;
}

const struct command set_command = {
    .name = "set",
    .operands = " add|remove|list SET [VALUE...]",
    .summary = "Change or list a set of a running daemon; '-' reads standard input.",
    .options = OPTIONS({"for", "TIME", "with add: the entries expire after it, as in 10min or 7d"},
                       {"json", NULL, "with list: print a JSON array"}, RUNTIME_DIR_OPTION),
    .run = set,
};
