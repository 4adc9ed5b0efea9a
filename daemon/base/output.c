#include "daemon/base/output.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/words.h"

static bool fail_writing(const struct output *output, struct error *error) {
    const char *cause = strerror(errno);
    return fail(error, "cannot write %s: %s",
                strcmp(output->path, "-") == 0 ? "standard output" : quoted(output->path).text,
                cause);
}

bool output_open(struct output *output, const char *path, struct error *error) {
    *output = (struct output){strcmp(path, "-") == 0 ? stdout : fopen(path, "we"), path};
    return output->file || fail_writing(output, error);
}

bool output_check(const struct output *output, struct error *error) {
    return !ferror(output->file) || fail_writing(output, error);
}

bool output_flush(const struct output *output, struct error *error) {
    if (!output->file)
        return true;
    fflush(output->file);
    return output_check(output, error);
}

bool output_close(struct output *output, struct error *error) {
    bool ok = output_flush(output, error);
    if (output->file && output->file != stdout && fclose(output->file) != 0 && ok)
        ok = fail_writing(output, error);
    output->file = NULL;
    return ok;
}
