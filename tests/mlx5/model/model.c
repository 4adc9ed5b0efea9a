#include "tests/mlx5/model/model.h"

#include "tests/mlx5/model/wire.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

enum { EXIT_VIOLATION = 70, EXIT_MODEL_FAILED = 71 };

struct model model;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int waiting;

int model_lock(void) {
    waiting++;
    pthread_mutex_lock(&lock);
    waiting--;
    return 0;
}

void model_unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

bool model_is_wanted(void) {
    return waiting > 0;
}

bool call_fails(const char *name, int cause) {
    if (++model.calls != model.fail_call)
        return false;
    model.failed_call = name;
    errno = cause;
    return true;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fatal("out of memory");
    return memory;
}

void violation(int rule, const char *format, ...) {
    char text[512];
    int used = snprintf(text, sizeof text, "rule %d: ", rule);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    va_end(arguments);
    fprintf(stderr, "mlx5 model: %s\n", text);
    FOR_EACH_DEVICE (device)
        wire_flush(device);
    report_write(text);
    sysfs_remove();
    _exit(EXIT_VIOLATION);
}

void fatal(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "mlx5 model: %s\n", text);
    sysfs_remove();
    _exit(EXIT_MODEL_FAILED);
}
