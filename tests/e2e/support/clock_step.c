// For LD_PRELOAD. While the link that CLOCK_STEP names exists, the wall clock is off by as many
// seconds as the link's target says.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    const char *link = getenv("CLOCK_STEP");
    char seconds[16] = "";
    if ((clock == CLOCK_REALTIME || clock == CLOCK_TAI) && link &&
        readlink(link, seconds, sizeof seconds - 1) > 0)
        time->tv_sec += strtol(seconds, NULL, 10);
    return result;
}
