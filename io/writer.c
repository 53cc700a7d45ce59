#include "io/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "io/file.h"

struct Writer {
    WriterPlan plan;
    bool made_folder;
    int folder;
    int marker;
    int file; // Or -1.
    const char *file_name;
    u64 file_bytes;
};

static bool fail_to_write(const Writer *writer, const char *name, Error *err)
{
    bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return fail(err, ERR_SYSTEM, "cannot write %s/%s: %s; %s", writer->plan.folder, name,
                strerror(errno),
                is_full ? "make room, or choose another disk" : "choose another folder");
}

// Creates the folders that come before each slash.
static bool make_parents(int base, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdirat(base, path, 0777) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

// Resolves as much of the path as exists. The rest may not lead upwards.
static bool resolve_existing(const char *folder, char *resolved)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", folder[0] == '/' ? "/." : "./", folder);
    while (!realpath(path, resolved)) {
        char *slash = strrchr(path, '/');
        if (errno != ENOENT || !slash || strcmp(slash, "/..") == 0)
            return false;
        *slash = '\0';
    }
    return true;
}

static bool open_folder(Writer *writer, Arena scratch, Error *err)
{
    const WriterPlan *plan = &writer->plan;
    char folder[PATH_MAX];
    char source[PATH_MAX];
    if (!resolve_existing(plan->folder, folder) || !realpath(plan->source, source))
        return fail_to_write(writer, "", err);
    if (str_starts_with(str_format(&scratch, "%s/", folder), str_format(&scratch, "%s/", source)))
        return fail(err, ERR_USAGE, "%s is inside the source, %s; choose a folder outside it",
                    plan->folder, plan->source);

    writer->made_folder = !file_exists(plan->folder);
    if (!make_parents(AT_FDCWD, str_format(&scratch, "%s/", plan->folder).at) ||
        (writer->folder = open(plan->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_to_write(writer, "", err);
    return true;
}

// With the folders that this empties. Follows no name out of the folder.
static void remove_files(const Writer *writer, Str names)
{
    for (u64 at = 0; at < names.length; at += strlen(names.at + at) + 1) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "./%s", names.at + at);
        if (strstr(path, "/../"))
            continue;
        unlinkat(writer->folder, path, 0);
        for (char *slash; (slash = strrchr(path + 2, '/'));) {
            *slash = '\0';
            unlinkat(writer->folder, path, AT_REMOVEDIR);
        }
    }
}

static bool check_empty(const Writer *writer, Arena scratch, Error *err)
{
    FolderListing listing;
    if (!file_list_folder(&scratch, writer->plan.folder, &listing, err))
        return false;
    for (u32 i = 0; i < listing.count; i++) {
        Str name = listing.names[i];
        if (!str_equal(name, S(UNFINISHED_NAME)) && !str_equal(name, S("lost+found")))
            return fail(err, ERR_USAGE,
                        "%s already holds %s, and nothing is overwritten; choose a new or empty "
                        "folder",
                        writer->plan.folder, name.at);
    }
    return true;
}

// Leaves the folder with only our own marker.
static bool claim_folder(Writer *writer, Arena scratch, Error *err)
{
    const char *marker = str_format(&scratch, "%s/" UNFINISHED_NAME, writer->plan.folder).at;
    if (!file_exists(marker) && !check_empty(writer, scratch, err))
        return false;
    writer->marker = open(marker, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (writer->marker < 0)
        return fail_to_write(writer, UNFINISHED_NAME, err);
    if (flock(writer->marker, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return fail(err, ERR_USAGE, "another run is writing %s; wait for it, or stop it",
                    writer->plan.folder);
    Str leftovers;
    if (!file_read_all(&scratch, marker, &leftovers, err))
        return false;
    remove_files(writer, leftovers);
    return check_empty(writer, scratch, err);
}

static bool check_room(const Writer *writer, Error *err)
{
    struct statvfs disk;
    // Some file systems report no size at all.
    if (fstatvfs(writer->folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    u64 free_bytes = (u64)disk.f_bavail * disk.f_frsize;
    return writer->plan.bytes <= free_bytes ||
           fail(
               err, ERR_SYSTEM,
               "%s needs %.2f GB, and its disk has %.2f GB free; make room, or choose another disk",
               writer->plan.folder, (f64)writer->plan.bytes / 1e9, (f64)free_bytes / 1e9);
}

static bool write_all(int file, const char *bytes, u64 count)
{
    for (u64 done = 0; done < count;) {
        ssize_t written = write(file, bytes + done, count - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (u64)MAX(written, 0);
    }
    return true;
}

static bool write_marker(const Writer *writer, Error *err)
{
    Str names = writer->plan.names;
    return (ftruncate(writer->marker, 0) == 0 &&
            write_all(writer->marker, names.at, names.length) && fsync(writer->marker) == 0) ||
           fail_to_write(writer, UNFINISHED_NAME, err);
}

static void close_all(const Writer *writer)
{
    int files[] = {writer->file, writer->marker, writer->folder};
    for (u32 i = 0; i < COUNT_OF(files); i++) {
        if (files[i] >= 0)
            close(files[i]);
    }
}

Writer *writer_open(Arena *arena, Arena scratch, WriterPlan plan, Error *err)
{
    // A limit on file sizes is then an error like a full disk, not a sudden death.
    (void)signal(SIGXFSZ, SIG_IGN);
    Writer *writer = NEW(arena, Writer, 1);
    *writer = (Writer){plan, .folder = -1, .marker = -1, .file = -1};
    if (!open_folder(writer, scratch, err) || !claim_folder(writer, scratch, err)) {
        close_all(writer);
        return NULL;
    }
    if (check_room(writer, err) && write_marker(writer, err))
        return writer;
    writer_abandon(writer);
    return NULL;
}

static bool end_file(Writer *writer, Error *err)
{
    if (writer->file < 0)
        return true;
    if (fsync(writer->file) != 0)
        return fail_to_write(writer, writer->file_name, err);
    // Loading reads past the page cache, so these pages would only crowd out others.
    posix_fadvise(writer->file, 0, 0, POSIX_FADV_DONTNEED);
    close(writer->file);
    writer->file = -1;
    return true;
}

bool writer_start_file(Writer *writer, const char *name, Error *err)
{
    if (!end_file(writer, err))
        return false;
    writer->file_name = name;
    writer->file_bytes = 0;
    if (make_parents(writer->folder, name))
        writer->file = openat(writer->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return writer->file >= 0 || fail_to_write(writer, name, err);
}

bool writer_append(Writer *writer, const void *bytes, u64 count, Error *err)
{
    if (!write_all(writer->file, bytes, count))
        return fail_to_write(writer, writer->file_name, err);
    // The disk writes while the caller reads on.
    sync_file_range(writer->file, (off_t)writer->file_bytes, (off_t)count, SYNC_FILE_RANGE_WRITE);
    writer->file_bytes += count;
    return true;
}

bool writer_finish(Writer *writer, Error *err)
{
    if (!end_file(writer, err))
        return false;
    // Not every file system can sync a folder.
    fsync(writer->folder);
    if (unlinkat(writer->folder, UNFINISHED_NAME, 0) != 0)
        return fail_to_write(writer, UNFINISHED_NAME, err);
    fsync(writer->folder);
    close_all(writer);
    return true;
}

void writer_abandon(Writer *writer)
{
    remove_files(writer, writer->plan.names);
    unlinkat(writer->folder, UNFINISHED_NAME, 0);
    close_all(writer);
    if (writer->made_folder)
        rmdir(writer->plan.folder);
}
