#include "daemon/config/list_file.h"

#include <stdint.h>
#include <string.h>

#include "daemon/config/kept_list.h"
#include "daemon/config/list_copies.h"
#include "daemon/config/list_sizes.h"

enum { MAX_SKIP_WARNINGS = 5 };
#define HOLDS_NUL "the line holds a NUL byte; save the file as UTF-8 text"

static void read_header(const struct option_value *value) {
    struct list_file *file = value->target;
    file->header = parse_bool(value->node->text) ? CSV_HEADER : CSV_NO_HEADER;
}

const struct config_option list_file_options[] = {
    OPTION("file", "A file with one value a line, relative to the spec.", .type = OPTION_PATH,
           INTO(struct list_file, path), .required = true, .example = "list.txt"),
    OPTION("on_bad_line", "Whether an unreadable line is an error, or is skipped with a warning.",
           CHOICE("error", "skip"), INTO(struct list_file, skips_bad_lines)),
    OPTION("subdomains", "In a list of hosts, each entry also covers the names below it.", BOOLEAN,
           INTO(struct list_file, subdomains)),
    OPTION("column", "The file is CSV, and the values are in this column, from 1.", NUMBER(1, 1024),
           INTO(struct list_file, column)),
    OPTION("header",
           "Whether the CSV file's first row names the columns. By default it is guessed.", BOOLEAN,
           .needs = WORDS("column"), .read = read_header),
    OPTION("min_entries", "A file with fewer entries is an error.", NUMBER(0, UINT32_MAX),
           INTO(struct list_file, min_entries)),
    {0},
};

const struct node *list_file_alone(const struct node *value) {
    if (value->kind == NODE_LIST && value->count == 1)
        value = value->items[0];
    return node_get(value, "file") ? value : NULL;
}

static const char *option_text(const struct node *reference, const char *key) {
    const struct node *value = node_get(reference, key);
    if (!value)
        return "";
    return value->kind == NODE_SCALAR ? value->text : "\n"; // differs from every valid value
}

int list_file_compare(const void *left, const void *right) {
    const struct node *a = left;
    const struct node *b = right;
    int order = (a->count > b->count) - (a->count < b->count);
    for (const struct config_option *key = list_file_options; !order && key->name; key++)
        order = strcmp(option_text(a, key->name), option_text(b, key->name));
    return order;
}

struct reading {
    struct reader *reader;
    struct list_file *file;
    const struct value_syntax *syntax;
    void *context;
    struct place place;
    u64 skipped;
};

// Adds advice to the error of a bad line, and turns it into a warning if bad lines are skipped.
static void handle_bad_line(struct reading *self, const char *line) {
    struct reader *reader = self->reader;
    bool skips = self->file->skips_bad_lines;
    if (!reader->failed || reader->past_limit)
        return;
    if (self->skipped < MAX_SKIP_WARNINGS) {
        struct error cause = reader->error;
        const char *advice = advice_on_line(line, self->syntax->kind, self->file->column);
        if (advice)
            fail(&reader->error, "%s; %s", cause.text, advice);
        else if (!skips)
            fail(&reader->error, "%s; 'on_bad_line: skip' beside 'file' leaves such lines out",
                 cause.text);
    }
    if (!skips)
        return;
    reader->failed = false;
    if (self->skipped++ < MAX_SKIP_WARNINGS)
        *(const char **)vector_extend(&reader->warnings, sizeof(char *)) =
            arena_format(reader->arena, "%s (line skipped)", reader->error.text);
}

static void take_value(struct reading *self, const char *text) {
    struct reader *reader = self->reader;
    struct node value = {
        .kind = NODE_SCALAR, .place = self->place, .text = text, .from_list_file = true};
    reader->values_in_line = 1;
    kept_list_before_entry(reader);
    self->syntax->take(reader, &value, self->context);
    kept_list_after_entry(reader, &value);
    self->file->entries += reader->failed ? 0 : reader->values_in_line;
}

static bool is_space(char c) {
    return c == ' ' || c == '\t' || c == '\r';
}

char *list_line_content(char *line, bool verbatim) {
    line += byte_order_mark_length(line); // on any line, as lists get joined with cat
    while (is_space(*line))
        line++;
    if (!verbatim && (*line == '!' || strncasecmp(line, "[adblock", strlen("[adblock")) == 0))
        *line = '\0';
    char *end = line;
    while (*end && !(*end == '#' && (end == line || (!verbatim && is_space(end[-1])))))
        end++;
    while (end > line && is_space(end[-1]))
        end--;
    *end = '\0';
    return line;
}

static void take_lines(struct reading *self, char *text, size_t length, char ending) {
    for (char *line = text, *end; line < text + length && !self->reader->failed; line = end + 1) {
        end = memchr(line, ending, (size_t)(text + length - line));
        end = end ? end : text + length;
        *end = '\0';
        bool has_nul = line + strlen(line) != end;
        const char *content = list_line_content(line, self->syntax->kind == VALUES_LITERALS);
        self->place.line++;
        self->place.column = (u32)(content - line) + 1;
        if (has_nul)
            reader_fail(self->reader, self->place, HOLDS_NUL);
        else if (*content)
            take_value(self, content);
        handle_bad_line(self, content);
    }
}

// Returns whether the first row is a header. If not, its value has been taken.
static bool take_first_row(struct reading *self, const struct csv *csv, const char *value) {
    struct reader *reader = self->reader;
    enum csv_header header = self->file->header ? self->file->header : csv_guess_header(csv);
    // A single word is a valid host name, but in a list of hosts it is more likely a heading.
    if (header == CSV_HEADER || (header == CSV_UNSURE && self->syntax->kind == VALUES_HOSTS))
        return true;
    if (*value)
        take_value(self, value);
    if (header == CSV_NO_HEADER || reader->past_limit)
        return false;
    if (reader->failed) {
        reader->failed = false;
        return true;
    }
    reader_warn(reader, self->place,
                "%s is taken as a value; 'header: true' or 'header: false' beside 'file' says "
                "whether it is the column's heading",
                quoted(value).text);
    return false;
}

// Spreadsheets may have a row of group names above the one that names the columns.
static bool is_second_header(const struct reading *self, const struct csv *csv) {
    const struct list_file *file = self->file;
    return file->heading && !file->entries && file->header == CSV_UNSURE &&
           self->syntax->kind == VALUES_HOSTS && csv->row.filled_fields > 1 &&
           csv_guess_header(csv) == CSV_HEADER;
}

static void take_rows(struct reading *self, char *text, size_t length, char ending) {
    struct reader *reader = self->reader;
    struct list_file *file = self->file;
    struct csv csv = csv_start(text, length, ending, file->column);
    for (bool first = true; !reader->failed && csv_next_row(&csv);) {
        const char *value = csv.value.data;
        self->place.line = csv.row.line;
        if (first && csv_row_is_title(&csv))
            continue;
        if (csv.row.broken)
            reader_fail(
                reader, self->place,
                "a quoted field must end with a quote, before a separator or the line's end");
        else if (csv.row.fields < file->column)
            reader_fail(reader, self->place, "the row has %u column%s, so there is no column %u",
                        csv.row.fields, plural(csv.row.fields), file->column);
        else if (strlen(value) != csv.value.length)
            reader_fail(self->reader, self->place, HOLDS_NUL);
        else if (first ? take_first_row(self, &csv, value) : is_second_header(self, &csv))
            file->heading = arena_format(reader->arena, "%s", quoted(value).text);
        else if (!first && *value)
            take_value(self, value);
        handle_bad_line(self, value);
        first = false;
    }
    vector_free(&csv.value);
}

static void take_text(struct reading *self, char *text, size_t length) {
    struct reader *reader = self->reader;
    struct list_file *file = self->file;
    struct file_kind kind = file_kind_of(text, length, self->syntax->kind);
    // Some lists are served within a web page, whose markup can be skipped.
    bool may_hold_list = kind.is_page && file->skips_bad_lines;
    char ending = memchr(text, '\n', length) ? '\n' : '\r';
    if (!kind.advice || may_hold_list)
        (file->column ? take_rows : take_lines)(self, text, length, ending);
    if (kind.advice && (!may_hold_list || !self->skipped || self->skipped >= file->entries))
        reader_fail(reader, (struct place){.file = file->path, .line = kind.line, .column = 1},
                    "%s", kind.advice);
    if (self->skipped > MAX_SKIP_WARNINGS)
        reader_warn(reader, self->place, "%llu lines skipped in all", self->skipped);
}

// A metric's label cannot hold a line break.
static void record_size(struct reader *reader, const struct list_file *file, bool is_copy) {
    const char *name = file->name->text;
    struct list_size size = {
        .name = strpbrk(name, "\r\n") ? arena_format(reader->arena, "%s", quoted(name).text) : name,
        .path = file->path,
        .place = file->name->place,
        .version = reader->lists.latest,
        .entries = file->entries,
        .is_copy = is_copy};
    vector_append(&reader->list_sizes, &size, sizeof size);
}

struct list_file list_file_take(struct reader *reader, const struct node *reference,
                                const struct value_syntax *syntax, void *context) {
    struct list_file file = {.name = node_get(reference, "file")};
    options_check_keys(reader, reference, "a list file reference", list_file_options);
    options_read(reader, reference, "a list file reference", list_file_options, &file, NULL);
    if (file.subdomains && syntax->kind != VALUES_HOSTS)
        reader_fail(reader, node_key(reference, "subdomains")->place,
                    "subdomains is only for a list of hosts");
    if (reader->failed)
        return file;

    struct reading reading = {.reader = reader,
                              .file = &file,
                              .syntax = syntax,
                              .context = context,
                              .place = {.file = file.path, .column = 1}};
    struct vector contents = {0};
    const char *copy = list_copy_to_read(reader, file.path);
    kept_list_begin(reader, reference, syntax->kind);
    if (reader_load_file(reader, file.name->place, copy ? copy : file.path, "a list file",
                         &contents))
        take_text(&reading, contents.data, contents.length);
    vector_free(&contents);
    if (!reader->failed && syntax->end_file)
        syntax->end_file(reader, &file, context);
    kept_list_end(reader);
    if (file.entries < file.min_entries)
        reader_fail(reader, file.name->place,
                    "%s has %llu %s, and min_entries is %llu; its download may have failed",
                    quoted(file.path).text, file.entries, file.entries == 1 ? "entry" : "entries",
                    file.min_entries);
    if (reader->failed)
        list_copy_blame(reader, file.path);
    record_size(reader, &file, copy);
    return file;
}
