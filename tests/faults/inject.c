// Linked with the program's own objects, and between them and the driver, libc and liburing
// (ld --wrap), to make build/nibble-faulty. A call is known by its stack, and by how many came from
// that stack before it, so the order of threads does not matter.
//
// NIBBLE_FAULT_LIST=FILE         gets a line for each call: its name, site and stack
// NIBBLE_FAULT="STACK N MANNER"  fails the call that N from that stack precede
#include <errno.h>
#include <execinfo.h>
#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rt/cuda/driver.h"

#define CU_OUT_OF_MEMORY 2
#define CU_LAUNCH_FAILED 719
#define MOST_FRAMES 48

// The linker gives these names.
// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
extern const char __executable_start[], __etext[];
void *__real_dlsym(void *library, const char *name);
ssize_t __real_read(int file, void *into, size_t bytes);
ssize_t __real_pread(int file, void *into, size_t bytes, off_t offset);
int __real_io_uring_submit(struct io_uring *ring);

static struct {
    FILE *list;
    u64 stack;
    _Atomic i64 calls_before;
    char manner[16];
} fault;

static _Atomic bool device_is_lost;
static _Thread_local const u8
    *bad_sector; // The buffer of a ring's read that fails again as a pread.

__attribute__((constructor)) static void read_settings(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); // A tiny model would spend its time clearing huge pages.
    const char *list = getenv("NIBBLE_FAULT_LIST");
    char *rest = getenv("NIBBLE_FAULT");
    fault.list = list ? fopen(list, "we") : NULL;
    if (!rest)
        return;
    fault.stack = strtoull(rest, &rest, 16);
    fault.calls_before = strtoll(rest, &rest, 10);
    snprintf(fault.manner, sizeof fault.manner, "%s", rest + 1);
}

static bool manner_is(const char *manner)
{
    return strcmp(fault.manner, manner) == 0;
}

// For a wrapper to call itself, so that the third frame is the program's.
__attribute__((noinline)) static bool must_fail(const char *name)
{
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    u64 stack = 1;
    for (int i = 1; i < count; i++) {
        const char *frame = frames[i];
        if (frame >= __executable_start && frame < __etext)
            stack = stack * 0x9E3779B97F4A7C15 + (u64)(frame - __executable_start);
    }
    if (fault.list) {
        fprintf(fault.list, "%s %lx %lx\n", name, (char *)frames[2] - __executable_start, stack);
        fflush(fault.list);
    }
    if (stack != fault.stack || fault.calls_before-- != 0)
        return false;
    fprintf(stderr, "injected into %s\n", name);
    return true;
}

// "refused" fails one call, and "lost" all later ones too. Every call's arguments are up to six
// integers or pointers.
#define WRAP_CALL(name, ...)                                                          \
    static CuResult (*real_##name)(u64, u64, u64, u64, u64, u64);                     \
    static CuResult faulty_##name(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f)           \
    {                                                                                 \
        if (!must_fail(#name))                                                        \
            return device_is_lost ? CU_LAUNCH_FAILED : real_##name(a, b, c, d, e, f); \
        device_is_lost = manner_is("lost");                                           \
        return device_is_lost ? CU_LAUNCH_FAILED : CU_OUT_OF_MEMORY;                  \
    }
DRIVER_CALLS(WRAP_CALL)

void *__wrap_dlsym(void *library, const char *wanted)
{
    void *address = __real_dlsym(library, wanted);
    if (!address || strcmp(wanted, "cuGetErrorString") == 0)
        return address;
#define FIND_CALL(name, ...)          \
    if (strcmp(wanted, #name) == 0) { \
        real_##name = address;        \
        return (void *)faulty_##name; \
    }
    DRIVER_CALLS(FIND_CALL)
    return address;
}

// "error" and "end" are final; after "interrupted" and "short" the rest can be read.
static bool reads_nothing(size_t *bytes, ssize_t *result)
{
    *bytes = (*bytes + 1) / 2;
    *result = manner_is("end") ? 0 : -1;
    errno = manner_is("interrupted") ? EINTR : EIO;
    return !manner_is("short");
}

// Those of /proc and /sys, which have no size, are not on a disk.
static bool is_on_disk(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_blocks > 0;
}

ssize_t __wrap_read(int file, void *into, size_t bytes)
{
    struct stat status;
    ssize_t result;
    bool is_file = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    if (is_file && must_fail(is_on_disk(file) ? "read" : "read-setting") &&
        reads_nothing(&bytes, &result))
        return result;
    return __real_read(file, into, bytes);
}

ssize_t __wrap_pread(int file, void *into, size_t bytes, off_t offset)
{
    ssize_t result;
    bool is_bad = into == bad_sector;
    if (is_bad)
        bad_sector = NULL;
    if ((is_bad || must_fail("pread")) && reads_nothing(&bytes, &result))
        return result;
    return __real_pread(file, into, bytes, offset);
}

// "refused" fails the call. Otherwise the kernel itself fails the read, or cuts it short.
int __wrap_io_uring_submit(struct io_uring *ring)
{
    for (u32 i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
        struct io_uring_sqe *entry = &ring->sq.sqes[i & *ring->sq.kring_mask];
        if (!must_fail("io_uring"))
            continue;
        if (manner_is("refused"))
            return -EAGAIN;
        if (manner_is("short")) {
            entry->len /= 2;
            continue;
        }
        entry->fd = -1;
        bad_sector = (const u8 *)entry->addr;
    }
    return __real_io_uring_submit(ring);
}

int __real_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags);

// With NIBBLE_FAULT_NO_RING, as in a container that forbids io_uring.
int __wrap_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    return getenv("NIBBLE_FAULT_NO_RING") ? -EPERM
                                          : __real_io_uring_queue_init(entries, ring, flags);
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
