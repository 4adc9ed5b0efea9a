// For LD_PRELOAD. It makes a veth act like the NICs and kernels that the tests cannot have, as the
// variables QUIRK_* ask.
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/if_xdp.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { USE_SG = 1 << 4, MOST_FEATURES = 256 };

static bool file_exists(const char *variable) {
    const char *path = getenv(variable);
    return path && access(path, F_OK) == 0;
}

// QUIRK_ZERO_COPY: a bind in zero-copy mode succeeds. The socket copies all the same, and sends
// whenever it is woken. QUIRK_NO_MULTI_BUFFER: as before Linux 6.6. QUIRK_BUSY names a file: while
// it exists, queue 1 is still in use. Each bind is logged.
int bind(int fd, __CONST_SOCKADDR_ARG to, socklen_t length) {
    if (to.__sockaddr__->sa_family != AF_XDP)
        return (int)syscall(SYS_bind, fd, to.__sockaddr__, length);
    struct sockaddr_xdp address = *(const struct sockaddr_xdp *)to.__sockaddr__;
    if (getenv("QUIRK_ZERO_COPY") && address.sxdp_flags & XDP_ZEROCOPY)
        address.sxdp_flags ^= XDP_ZEROCOPY | XDP_COPY;
    if (getenv("QUIRK_NO_MULTI_BUFFER") && address.sxdp_flags & USE_SG)
        errno = EINVAL;
    else if (address.sxdp_queue_id == 1 && file_exists("QUIRK_BUSY"))
        errno = EBUSY;
    else if (syscall(SYS_bind, fd, &address, length) == 0)
        return dprintf(STDERR_FILENO, "quirks: bound queue %u\n", address.sxdp_queue_id) < 0;
    return -1;
}

// QUIRK_ASLEEP names a file: while it exists, an AF_XDP socket's device sends nothing.
ssize_t sendto(int fd, const void *bytes, size_t count, int flags, __CONST_SOCKADDR_ARG to,
               socklen_t length) {
    if (!bytes && file_exists("QUIRK_ASLEEP"))
        return 0;
    return syscall(SYS_sendto, fd, bytes, count, flags, to.__sockaddr__, length);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t length) {
    if (level == SOL_XDP && name == XDP_UMEM_REG)
        dprintf(STDERR_FILENO, "quirks: chunks of %u\n",
                ((const struct xdp_umem_reg *)value)->chunk_size);
    return (int)syscall(SYS_setsockopt, fd, level, name, value, length);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *length) {
    int result = (int)syscall(SYS_getsockopt, fd, level, name, value, length);
    if (result == 0 && level == SOL_XDP && name == XDP_OPTIONS && getenv("QUIRK_ZERO_COPY"))
        ((struct xdp_options *)value)->flags |= XDP_OPTIONS_ZEROCOPY;
    return result;
}

// QUIRK_NO_REMAP: as before Linux 6.4, a bound socket's fill ring cannot be mapped.
void *mmap(void *at, size_t bytes, int protection, int flags, int fd, off_t offset) {
    if (offset == XDP_UMEM_PGOFF_FILL_RING && getenv("QUIRK_NO_REMAP") &&
        recv(fd, NULL, 0, MSG_DONTWAIT) == 0) {
        errno = EBUSY;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mmap, at, bytes, protection, flags, fd, offset);
}

static int ask(int fd, struct ifreq request, void *command) {
    request.ifr_data = command;
    return (int)syscall(SYS_ioctl, fd, SIOCETHTOOL, &request);
}

static unsigned feature_bit(int fd, const struct ifreq *request, const char *name) {
    struct ethtool_gstrings *names =
        calloc(1, sizeof *names + (size_t)MOST_FEATURES * ETH_GSTRING_LEN);
    *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES};
    ask(fd, *request, names);
    unsigned bit = 0;
    while (bit < names->len &&
           strcmp((const char *)names->data + (size_t)bit * ETH_GSTRING_LEN, name) != 0)
        bit++;
    free(names);
    return bit;
}

// QUIRK_FIXED names a feature that is fixed on.
static void fix_feature(int fd, const struct ifreq *request, struct ethtool_gfeatures *get) {
    const char *name = getenv("QUIRK_FIXED");
    if (!name)
        return;
    unsigned bit = feature_bit(fd, request, name);
    get->features[bit / 32].active |= 1U << bit % 32;
    get->features[bit / 32].available &= ~(1U << bit % 32);
}

// QUIRK_TIED: as on bnxt, both kinds of VLAN stripping seem off while either is requested off.
static void tie_features(int fd, const struct ifreq *request, struct ethtool_gfeatures *get) {
    unsigned bits[] = {feature_bit(fd, request, "rx-vlan-hw-parse"),
                       feature_bit(fd, request, "rx-vlan-stag-hw-parse")};
    bool both = true;
    for (int i = 0; i < 2; i++)
        both &= get->features[bits[i] / 32].requested >> bits[i] % 32 & 1;
    for (int i = 0; i < 2 && !both; i++)
        get->features[bits[i] / 32].active &= ~(1U << bits[i] % 32);
}

// QUIRK_STATISTIC takes the place of the driver's first statistic. Its value is the target of the
// link that QUIRK_VALUE names.
static unsigned long long statistic(void) {
    char text[32] = "";
    const char *link = getenv("QUIRK_VALUE");
    return link && readlink(link, text, sizeof text - 1) > 0 ? strtoull(text, NULL, 10) : 0;
}

// QUIRK_DRIVER is the driver's name.
static void alter_answer(int fd, const struct ifreq *request) {
    void *answer = request->ifr_data;
    unsigned command = *(unsigned *)answer;
    if (command == ETHTOOL_GDRVINFO && getenv("QUIRK_DRIVER"))
        snprintf(((struct ethtool_drvinfo *)answer)->driver, ETH_GSTRING_LEN, "%s",
                 getenv("QUIRK_DRIVER"));
    if (command == ETHTOOL_GFEATURES)
        fix_feature(fd, request, answer);
    if (command == ETHTOOL_GFEATURES && getenv("QUIRK_TIED"))
        tie_features(fd, request, answer);
    if (command == ETHTOOL_GSTRINGS && getenv("QUIRK_STATISTIC") &&
        ((struct ethtool_gstrings *)answer)->string_set == ETH_SS_STATS)
        snprintf((char *)((struct ethtool_gstrings *)answer)->data, ETH_GSTRING_LEN, "%s",
                 getenv("QUIRK_STATISTIC"));
    if (command == ETHTOOL_GSTATS && getenv("QUIRK_STATISTIC"))
        ((struct ethtool_stats *)answer)->data[0] = statistic();
}

int ioctl(int fd, unsigned long call, ...) {
    va_list arguments;
    va_start(arguments, call);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    int result = (int)syscall(SYS_ioctl, fd, call, argument);
    if (result >= 0 && call == SIOCETHTOOL)
        alter_answer(fd, argument);
    return result;
}
