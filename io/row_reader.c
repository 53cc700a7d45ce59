#include "io/row_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <string.h>
#include <unistd.h>

#include "rt/base/str.h"

#define BATCH_READS 512

struct RowReader {
    const char **paths;
    int *files;
    struct io_uring ring;
    bool has_ring;
    RowRead batch[BATCH_READS]; // What is left of each.
    u32 count;
    u32 started;   // Of those.
    u32 in_flight; // In the ring.
    Error failure;
};

RowReader *row_reader_open(Arena *arena, const char *const *paths, u32 count, Error *err)
{
    RowReader *reader = NEW(arena, RowReader, 1);
    reader->paths = NEW(arena, const char *, count);
    reader->files = NEW(arena, int, count);
    for (u32 i = 0; i < count; i++) {
        if (!paths[i])
            continue;
        reader->paths[i] = str_format(arena, "%s", paths[i]).at;
        reader->files[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
        if (reader->files[i] < 0) {
            error_set(err, ERR_SYSTEM, "cannot open %s: %s%s", paths[i], strerror(errno),
                      errno == EMFILE ? "; raise `ulimit -n`" : "");
            return NULL;
        }
        posix_fadvise(reader->files[i], 0, 0, POSIX_FADV_RANDOM); // No reading ahead.
    }
    reader->has_ring = io_uring_queue_init(BATCH_READS, &reader->ring, 0) == 0;
    return reader;
}

static void advance(RowRead *read, u32 bytes)
{
    *read = (RowRead){read->file, read->bytes - bytes, read->offset + bytes, read->into + bytes};
}

static void submit(RowReader *reader)
{
    for (u32 i = reader->started; i < reader->count; i++) {
        RowRead *read = &reader->batch[i];
        struct io_uring_sqe *entry = io_uring_get_sqe(&reader->ring);
        io_uring_prep_read(entry, reader->files[read->file], read->into, read->bytes, read->offset);
        io_uring_sqe_set_data(entry, read);
        int early = i % 8 == 7 ? io_uring_submit(&reader->ring) : 0; // The disk starts sooner.
        reader->in_flight += (u32)MAX(early, 0);
    }
    int submitted = io_uring_submit(&reader->ring);
    reader->in_flight += (u32)MAX(submitted, 0);
}

static void reap(RowReader *reader)
{
    bool was_refused = reader->in_flight < reader->count;
    while (reader->in_flight > 0) {
        struct io_uring_cqe *completion;
        int status = io_uring_wait_cqe_nr(&reader->ring, &completion, reader->in_flight);
        if (status == -EINTR || status == -EAGAIN)
            continue;
        ASSERT(status == 0);
        advance(io_uring_cqe_get_data(completion), (u32)MAX(completion->res, 0));
        io_uring_cqe_seen(&reader->ring, completion);
        reader->in_flight--;
    }
    if (was_refused) {
        io_uring_queue_exit(&reader->ring);
        reader->has_ring = false;
    }
}

// Starts every read, so that the preads that follow wait side by side.
static void announce(const RowReader *reader)
{
    for (const RowRead *read = reader->batch + reader->started;
         read < reader->batch + reader->count; read++)
        posix_fadvise(reader->files[read->file], (off_t)read->offset, read->bytes,
                      POSIX_FADV_WILLNEED);
}

// Whatever went wrong in the ring ends up here.
static bool complete(const RowReader *reader, RowRead *read, Error *err)
{
    const char *path = reader->paths[read->file];
    while (read->bytes > 0) {
        ssize_t got =
            pread(reader->files[read->file], read->into, read->bytes, (off_t)read->offset);
        if (got > 0)
            advance(read, (u32)got);
        else if (got == 0)
            return fail(err, ERR_CHECKPOINT, "%s has shrunk since start-up; restore it", path);
        else if (errno != EINTR && errno != EAGAIN)
            return fail(err, ERR_SYSTEM, "cannot read %s near byte %lu: %s; check its disk", path,
                        read->offset, strerror(errno));
    }
    return true;
}

void row_reader_start(RowReader *reader)
{
    if (reader->has_ring)
        submit(reader);
    else
        announce(reader);
    reader->started = reader->count;
}

static void read_batch(RowReader *reader)
{
    row_reader_start(reader);
    if (reader->has_ring)
        reap(reader);
    bool ok = reader->failure.kind == ERR_NONE;
    for (u32 i = 0; ok && i < reader->count; i++)
        ok = complete(reader, &reader->batch[i], &reader->failure);
    reader->count = 0;
    reader->started = 0;
}

void row_reader_add(RowReader *reader, RowRead read)
{
    reader->batch[reader->count++] = read;
    if (reader->count == BATCH_READS)
        read_batch(reader);
}

bool row_reader_finish(RowReader *reader, Error *err)
{
    read_batch(reader);
    if (reader->failure.kind == ERR_NONE)
        return true;
    *err = reader->failure;
    reader->failure.kind = ERR_NONE;
    return false;
}
