#include "io/private_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "rt/base/os.h"

static bool fail_with_errno(Error *err)
{
    return fail(err, ERR_SYSTEM, "%s", strerror(errno));
}

bool private_folder_open(const char *path, PrivateFolder *out, Error *err)
{
    (void)signal(SIGXFSZ, SIG_IGN); // `ulimit -f` is then an error like any other.
    char parent[PATH_MAX];
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700); // A failure shows below.
    }
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) ||
        faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return fail_with_errno(err);
    out->descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return out->descriptor >= 0 || fail_with_errno(err);
}

void private_folder_lock(PrivateFolder folder)
{
    while (flock(folder.descriptor, LOCK_EX) != 0 && errno == EINTR)
        continue;
}

void private_folder_unlock(PrivateFolder folder)
{
    flock(folder.descriptor, LOCK_UN);
}

static u64 nanoseconds(struct timespec time)
{
    return (u64)time.tv_sec * SECOND_NS + (u64)time.tv_nsec;
}

static bool read_open_file(int file, u8 *into, u64 capacity, PrivateFile *out, Error *err)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_with_errno(err);
    if (!S_ISREG(status.st_mode))
        return fail(err, ERR_INPUT, "it is not an ordinary file");
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(err, ERR_INPUT, "another user could have written it");
    *out = (PrivateFile){(u64)status.st_size, nanoseconds(status.st_mtim)};
    for (u64 left = MIN(capacity, out->bytes); left > 0;) {
        ssize_t got = read(file, into, left);
        if (got <= 0)
            return got < 0 ? fail_with_errno(err) : fail(err, ERR_INPUT, "it has shrunk");
        into += got;
        left -= (u64)got;
    }
    return true;
}

bool private_folder_read(PrivateFolder folder, const char *name, void *into, u64 capacity,
                         PrivateFile *out, Error *err)
{
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    int file = openat(folder.descriptor, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return errno == ELOOP ? fail(err, ERR_INPUT, "it is a link") : fail_with_errno(err);
    bool ok = read_open_file(file, into, capacity, out, err);
    close(file);
    return ok;
}

static bool write_durably(int file, Str bytes)
{
    while (bytes.length > 0) {
        ssize_t written = write(file, bytes.at, bytes.length);
        if (written < 0)
            return false;
        bytes = str_slice(bytes, (u64)written, bytes.length);
    }
    if (fdatasync(file) != 0)
        return false;
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED); // RAM has better uses.
    return true;
}

bool private_folder_write(PrivateFolder folder, const char *name, const char *draft, Str bytes,
                          Error *err)
{
    int file = openat(folder.descriptor, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_with_errno(err);
    bool ok = (write_durably(file, bytes) &&
               renameat(folder.descriptor, draft, folder.descriptor, name) == 0) ||
              fail_with_errno(err);
    close(file);
    if (!ok)
        private_folder_remove(folder, draft);
    return ok;
}

bool private_folder_set_date(PrivateFolder folder, const char *name, u64 date_ns)
{
    struct timespec date = {(time_t)(date_ns / SECOND_NS), (long)(date_ns % SECOND_NS)};
    return utimensat(folder.descriptor, name, (struct timespec[]){date, date},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

u64 private_folder_changed_ns(PrivateFolder folder)
{
    struct stat status;
    return fstat(folder.descriptor, &status) == 0 ? nanoseconds(status.st_mtim) : 0;
}

void private_folder_remove(PrivateFolder folder, const char *name)
{
    unlinkat(folder.descriptor, name, 0);
}

u64 private_folder_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}
