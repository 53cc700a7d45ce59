#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/reader.h"
#include "io/row_reader.h"
#include "rt/base/os.h"
#include "rt/base/random.h"
#include "tests/support/folder.h"

#define FILE_BYTES (9 * MIB + 123)

TestSuite(reader, .init = folder_create, .fini = folder_remove);

// Makes this test's process fail a system call as a container would: always, or when its third
// argument has one of `flags`.
static void refuse(u32 call, u32 flags, u32 cause)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, flags ? 1 : 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        cr_skip_test("no seccomp");
}

typedef struct {
    const u8 *content;
    const u8 *buffer;
    u64 done_bytes;
} Watched;

static const FileSpan spans[] = {
    {.offset = 8 * KIB, .bytes = 100, .at = 0},
    {.offset = MIB, .bytes = FILE_BYTES - MIB, .at = 12 * KIB},
};

static void check_filled(void *context, u64 done_bytes, u64 filled)
{
    Watched *watched = context;
    cr_assert_gt(done_bytes, watched->done_bytes);
    watched->done_bytes = done_bytes;
    for (u32 i = 0; i < COUNT_OF(spans) && spans[i].at < filled; i++) {
        u64 bytes = MIN(spans[i].bytes, filled - spans[i].at);
        cr_assert(
            !memcmp(watched->buffer + spans[i].at, watched->content + spans[i].offset, bytes));
    }
}

// `misalignment` makes direct reads fail with EINVAL, as they do on some file systems.
static bool read_spans(u64 bytes_left_in_file, u64 misalignment, Error *err)
{
    Arena arena = arena_reserve(64 * MIB);
    u8 *content = NEW(&arena, u8, FILE_BYTES);
    Random random = {1};
    for (u64 i = 0; i < FILE_BYTES; i++)
        content[i] = (u8)random_next(&random);
    folder_write("shard", (Str){(char *)content, FILE_BYTES});

    const char *paths[] = {folder_path("shard"), NULL};
    Reader *reader = reader_open(&arena, workers_start(&arena, 3, err), paths, 2, err);
    cr_assert(reader, "%s", err->message);
    cr_assert_eq(truncate(paths[0], (off_t)bytes_left_in_file), 0);
    u8 *buffer = (u8 *)os_map_huge(FILE_BYTES, err) + misalignment;
    Watched watched = {content, buffer};
    bool ok = reader_read(reader, arena, spans, COUNT_OF(spans), buffer,
                          (ReadWatcher){check_filled, &watched}, err);
    reader_close(reader);
    cr_expect_eq(watched.done_bytes == spans[0].bytes + spans[1].bytes, ok);
    return ok;
}

static void expect_read(u64 misalignment)
{
    Error err = {0};
    cr_expect(read_spans(FILE_BYTES, misalignment, &err), "%s", err.message);
}

Test(reader, reads_spans_up_to_an_unaligned_end_of_file)
{
    expect_read(0);
}

Test(reader, works_without_io_uring)
{
    refuse(SYS_io_uring_setup, 0, EPERM);
    expect_read(0);
}

Test(reader, works_when_a_ring_takes_no_requests)
{
    refuse(SYS_io_uring_enter, 0, EAGAIN);
    expect_read(0);
}

Test(reader, works_when_a_direct_open_is_refused)
{
    refuse(SYS_openat, O_DIRECT, EINVAL);
    expect_read(0);
}

Test(reader, works_when_a_direct_read_is_refused)
{
    expect_read(1);
}

Test(reader, reports_a_file_that_shrinks)
{
    Error err = {0};
    cr_assert_not(read_spans(5 * MIB + 7, 0, &err));
    expect_message(err, "shard shrank");
}

// More reads than one batch holds, of ragged sizes, from the second of two files.
static void check_rows(void)
{
    enum {
        READS = 1300,
        MOST_BYTES = 320
    };
    Arena arena = arena_reserve(64 * MIB);
    u8 *content = NEW(&arena, u8, MIB);
    for (u64 i = 0; i < MIB; i++)
        content[i] = (u8)(i * 2654435761u >> 13);
    folder_write("rows", (Str){(const char *)content, MIB});
    Error err;
    RowReader *reader =
        row_reader_open(&arena, (const char *[]){NULL, folder_path("rows")}, 2, &err);
    cr_assert(reader, "%s", err.message);

    u8 *got = NEW(&arena, u8, READS * MOST_BYTES);
    row_reader_add(reader, (RowRead){1, 10, MIB - 5, got});
    cr_assert_not(row_reader_finish(reader, &err));
    expect_message(err, "rows has shrunk");

    RowRead *reads = NEW(&arena, RowRead, READS);
    for (u64 i = 0; i < READS; i++) {
        reads[i] =
            (RowRead){1, 1 + i % MOST_BYTES, i * 40961 % (MIB - MOST_BYTES), got + i * MOST_BYTES};
        row_reader_add(reader, reads[i]);
        if (i % 300 == 7)
            row_reader_start(reader);
    }
    cr_assert(row_reader_finish(reader, &err), "%s", err.message);
    for (u64 i = 0; i < READS; i++)
        cr_assert(!memcmp(reads[i].into, content + reads[i].offset, reads[i].bytes), "read %lu", i);
}

Test(reader, gathers_rows_and_survives_a_failed_read)
{
    check_rows();
}

Test(reader, gathers_rows_without_a_ring)
{
    refuse(SYS_io_uring_setup, 0, EPERM);
    check_rows();
}

Test(reader, gathers_rows_when_the_ring_is_refused_later)
{
    refuse(SYS_io_uring_enter, 0, EAGAIN);
    check_rows();
}
