#include "io/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOG_TAIL_BYTES (16 * KIB)

bool process_fork(Child *child, Error *err)
{
    pid_t parent = getpid();
    *child = (Child){.log = memfd_create("log", MFD_CLOEXEC)};
    child->id = child->log < 0 ? -1 : fork();
    if (child->id < 0)
        return fail(err, ERR_SYSTEM, "cannot start a process: %s; raise `ulimit -u` or `-n`",
                    strerror(errno));
    if (child->id == 0) {
        setsid();
        dup2(child->log, STDERR_FILENO);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() != parent)
            _exit(1);
    }
    return true;
}

static bool reap(Child *child, int flags)
{
    int status = 0;
    if (!child->has_ended && waitpid(child->id, &status, flags) != 0) {
        child->has_ended = true;
        child->fatal_signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    }
    return child->has_ended;
}

bool process_has_ended(Child *child)
{
    return reap(child, WNOHANG);
}

void process_stop(Child *child)
{
    if (process_has_ended(child))
        return;
    kill(child->id, SIGTERM);
    reap(child, 0);
}

Str process_take_log(Arena *arena, Child *child)
{
    struct stat file = {0};
    fstat(child->log, &file);
    char *text = NEW(arena, char, LOG_TAIL_BYTES);
    off_t start = MAX(file.st_size - (off_t)LOG_TAIL_BYTES, (off_t)child->taken_log_bytes);
    ssize_t length = pread(child->log, text, LOG_TAIL_BYTES, start);
    Str log = {text, (u64)MAX(length, 0)};
    child->taken_log_bytes = (u64)start + log.length;
    return log;
}

u64 process_secret(void)
{
    u64 secret = 0;
    ASSERT(getrandom(&secret, sizeof secret, 0) == sizeof secret);
    return secret;
}

void process_set_variable(const char *name, const char *value)
{
    setenv(name, value, true);
}

void process_replace(const char *const *words, Error *err)
{
    execvp(words[0], (char *const *)words);
    error_set(err, ERR_SYSTEM, "%s", strerror(errno));
}
