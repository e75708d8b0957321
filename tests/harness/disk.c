// A disk that loses power or fills up, for one folder of a Linux process that has this library in LD_PRELOAD.
//
// DISK_ROOT names that folder. DISK_STATE names another, which all such processes share with `disk.py`:
//
//   steps                 a line for each step: `PART ACTION DETAIL`, where PART is `store` or `files`
//   synced/INODE          a file's contents, or a folder's entries, as of its last sync
//   countdown-PART        shrinks by a byte with each step of that part; the step that finds it empty crashes
//   crashed               appears at the crash
//   full-PART             a link to a folder, under which that part's writes and new folders fail with ENOSPC
//   ignore-PART-ACTION    while it exists, those syncs make nothing durable
//
// Only a sync that is seen here makes anything durable, so a call that goes past this library cannot hide a loss.

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define SQLITE_FILE "/calve-catalog.sqlite"
#define TOKENS "catalog/tokens/"
#define TOKEN_KEY_LENGTH (sizeof TOKENS - 1 + 36)
#define NAME_LENGTH 64

static const char *root;
static int state = -1;
// Guarded by the lock.
static int unsynced_store_writes;

static int must(long result, const char *what) {
    if (result < 0) {
        perror(what);
        abort();
    }
    return (int)result;
}

// The library's own calls go to the kernel, since the functions of these names are the ones below.
static int open_at(int folder, const char *path, int flags) {
    return (int)syscall(SYS_openat, folder, path, flags | O_CLOEXEC, 0644);
}

__attribute__((constructor)) static void start(void) {
    state = must(open_at(AT_FDCWD, getenv("DISK_STATE"), O_DIRECTORY), "DISK_STATE");
    root = getenv("DISK_ROOT");
}

// Finds the full path of `name` in the open folder `fd`, or with no name that of `fd` itself.
static bool is_watched(int fd, const char *name, char path[PATH_MAX]) {
    if (!root) return false;
    ssize_t length = 0;
    if (!name || name[0] != '/') {
        char link[NAME_LENGTH] = "/proc/self/cwd";
        if (fd != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if ((length = readlink(link, path, PATH_MAX - 1)) < 0) return false;
    }
    snprintf(path + length, PATH_MAX - length, "%s%s", name && length ? "/" : "", name ? name : "");
    size_t end = strlen(root);
    // SQLite never syncs its shared memory, and rebuilds it after a crash.
    return !strncmp(path, root, end) && (!path[end] || path[end] == '/') && !strstr(path, SQLITE_FILE "-shm");
}

static const char *part_of(const char *path) { return strstr(path, SQLITE_FILE) ? "store" : "files"; }

// One step runs at a time, over all threads and processes, so a crash stops them all between two steps.
static int lock(void) {
    int steps = must(open_at(state, "steps", O_WRONLY | O_APPEND | O_CREAT), "steps");
    while (flock(steps, LOCK_EX) < 0) must(errno == EINTR ? 0 : -1, "flock");
    // The lock comes free when its holder is killed, which may be before the others are.
    while (faccessat(state, "crashed", F_OK, 0) == 0) pause();
    return steps;
}

static long unlock(int steps, long result) {
    int error = errno;
    close(steps);
    errno = error;
    return result;
}

// At the crash the thread halts with the lock held, and the test kills the process. A kill from here would close the
// connection to etcd, which would then apply a transaction that was just sent, or drop it, as chance has it.
static void step(int steps, const char *part, const char *action, const char *detail) {
    char line[PATH_MAX + NAME_LENGTH];
    must(syscall(SYS_write, steps, line, snprintf(line, sizeof line, "%s %s %s\n", part, action, detail)), "steps");

    snprintf(line, sizeof line, "countdown-%s", part);
    int countdown = open_at(state, line, O_WRONLY);
    if (countdown < 0) return;
    off_t left = lseek(countdown, 0, SEEK_END);
    if (left == 0) {
        must(open_at(state, "crashed", O_WRONLY | O_CREAT), "crashed");
        for (;;) pause();
    }
    must(syscall(SYS_ftruncate, countdown, left - 1), "countdown");
    close(countdown);
}

static int begin(const char *action, const char *path) {
    int steps = lock();
    step(steps, part_of(path), action, path);
    return steps;
}

static bool is_full(const char *path) {
    char name[NAME_LENGTH], folder[PATH_MAX];
    snprintf(name, sizeof name, "full-%s", part_of(path));
    ssize_t length = readlinkat(state, name, folder, sizeof folder);
    if (length < 0 || strncmp(path, folder, length)) return false;
    errno = ENOSPC;
    return true;
}

// Names

// A synced folder may still name the inode, so its number must not be used again. The descriptor is never closed.
static void hold_inode(const char *path) { open_at(AT_FDCWD, path, O_PATH | O_NOFOLLOW); }

static int open_file(int folder, const char *name, int flags, va_list arguments) {
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    char path[PATH_MAX];
    if (!(flags & O_CREAT) || !is_watched(folder, name, path) || access(path, F_OK) == 0)
        return (int)syscall(SYS_openat, folder, name, flags, mode);
    int steps = begin("create", path);
    return (int)unlock(steps, syscall(SYS_openat, folder, name, flags, mode));
}

#define OPEN(folder)                                    \
    va_list arguments;                                  \
    va_start(arguments, flags);                         \
    int fd = open_file(folder, name, flags, arguments); \
    va_end(arguments);                                  \
    return fd

int open(const char *name, int flags, ...) { OPEN(AT_FDCWD); }
int open64(const char *name, int flags, ...) { OPEN(AT_FDCWD); }
int openat(int folder, const char *name, int flags, ...) { OPEN(folder); }
int openat64(int folder, const char *name, int flags, ...) { OPEN(folder); }

int mkdir(const char *name, mode_t mode) {
    char path[PATH_MAX];
    if (!is_watched(AT_FDCWD, name, path) || access(path, F_OK) == 0)
        return (int)syscall(SYS_mkdirat, AT_FDCWD, name, mode);
    int steps = begin("mkdir", path);
    return (int)unlock(steps, is_full(path) ? -1 : syscall(SYS_mkdirat, AT_FDCWD, name, mode));
}

int linkat(int from_folder, const char *from, int folder, const char *name, int flags) {
    char path[PATH_MAX];
    if (!is_watched(folder, name, path)) return (int)syscall(SYS_linkat, from_folder, from, folder, name, flags);
    int steps = begin("link", path);
    return (int)unlock(steps, syscall(SYS_linkat, from_folder, from, folder, name, flags));
}

int rename(const char *from, const char *name) {
    char path[PATH_MAX];
    if (!is_watched(AT_FDCWD, name, path)) return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, name, 0);
    int steps = begin("rename", path);
    hold_inode(path);
    return (int)unlock(steps, syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, name, 0));
}

int unlinkat(int folder, const char *name, int flags) {
    char path[PATH_MAX];
    if (!is_watched(folder, name, path)) return (int)syscall(SYS_unlinkat, folder, name, flags);
    int steps = begin("unlink", path);
    hold_inode(path);
    return (int)unlock(steps, syscall(SYS_unlinkat, folder, name, flags));
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }
int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

// Contents

// SQLite writes a transaction in many calls, two for each page. The first finds the log whole and the third finds it
// torn, as do all the rest, which are therefore no steps.
static int begin_write(const char *path) {
    int steps = lock();
    int earlier = strstr(path, SQLITE_FILE) ? unsynced_store_writes++ : 0;
    if (earlier == 0 || earlier == 2) step(steps, part_of(path), "write", path);
    return steps;
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    char path[PATH_MAX];
    if (!is_watched(fd, NULL, path)) return syscall(SYS_pwrite64, fd, bytes, length, offset);
    int steps = begin_write(path);
    return unlock(steps, is_full(path) ? -1 : syscall(SYS_pwrite64, fd, bytes, length, offset));
}

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset) { return pwrite64(fd, bytes, length, offset); }

// A commit names its token's key twice: it compares it as absent, and stores it.
static bool is_commit(const struct iovec *pieces, size_t count, char key[TOKEN_KEY_LENGTH + 1]) {
    for (size_t n = 0; root && n < count; n++) {
        const char *at = pieces[n].iov_base, *end = at + pieces[n].iov_len;
        while (at && (at = memmem(at, end - at, TOKENS, strlen(TOKENS))) && at + TOKEN_KEY_LENGTH < end) {
            memcpy(key, at++, TOKEN_KEY_LENGTH);
            key[TOKEN_KEY_LENGTH] = 0;
            if (memmem(at, end - at, key, TOKEN_KEY_LENGTH)) return true;
        }
    }
    return false;
}

// Makes a system call that may be sending a commit to etcd, with a step before it and one after.
static ssize_t transmit(const struct iovec *pieces, size_t count, long call, int fd, const void *data, long last) {
    char key[TOKEN_KEY_LENGTH + 1];
    if (!is_commit(pieces, count, key)) return syscall(call, fd, data, last);
    int steps = lock();
    step(steps, "store", "send", key);
    long sent = syscall(call, fd, data, last);
    if (sent > 0) step(steps, "store", "sent", key);
    return unlock(steps, sent);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    return transmit(message->msg_iov, message->msg_iovlen, SYS_sendmsg, fd, message, flags);
}

ssize_t writev(int fd, const struct iovec *pieces, int count) {
    char path[PATH_MAX];
    if (!is_watched(fd, NULL, path)) return transmit(pieces, count, SYS_writev, fd, pieces, count);
    int steps = begin_write(path);
    return unlock(steps, is_full(path) ? -1 : syscall(SYS_writev, fd, pieces, count));
}

ssize_t write(int fd, const void *bytes, size_t length) {
    char path[PATH_MAX];
    if (!is_watched(fd, NULL, path)) return syscall(SYS_write, fd, bytes, length);
    int steps = begin_write(path);
    return unlock(steps, is_full(path) ? -1 : syscall(SYS_write, fd, bytes, length));
}

// Syncs

static void copy_entries(const char *path, int copy) {
    DIR *folder = opendir(path);
    must(folder ? 0 : -1, path);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) continue;
        const char *kind = S_ISDIR(status.st_mode) ? "folder" : "file";
        must(dprintf(copy, "%llu %s %s\n", (unsigned long long)status.st_ino, kind, entry->d_name), path);
    }
    closedir(folder);
}

// Closing a second descriptor would drop SQLite's locks, so one is opened only where the first cannot be read.
static void copy_contents(int fd, const char *path, int copy) {
    int source = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? must(open_at(AT_FDCWD, path, O_RDONLY), path) : fd;
    off_t offset = 0;
    while (must(sendfile(copy, source, &offset, 1 << 20), path) > 0) continue;
    if (source != fd) close(source);
}

// The real disk is never synced: it keeps its power.
int fsync(int fd) {
    char path[PATH_MAX], name[NAME_LENGTH];
    struct stat status;
    if (fstat(fd, &status) < 0) return -1;
    if (!is_watched(fd, NULL, path)) return 0;
    const char *action = S_ISDIR(status.st_mode) ? "sync-folder" : "sync";
    int steps = begin(action, path);
    if (strstr(path, SQLITE_FILE)) unsynced_store_writes = 0;
    snprintf(name, sizeof name, "ignore-%s-%s", part_of(path), action);
    if (faccessat(state, name, F_OK, 0) == 0) return (int)unlock(steps, 0);

    // The test may kill the process during the copy.
    int copy = must(open_at(state, "syncing", O_WRONLY | O_CREAT | O_TRUNC), "syncing");
    if (S_ISDIR(status.st_mode)) {
        copy_entries(path, copy);
    } else {
        copy_contents(fd, path, copy);
    }
    close(copy);
    snprintf(name, sizeof name, "synced/%llu", (unsigned long long)status.st_ino);
    must(renameat(state, "syncing", state, name), name);
    return (int)unlock(steps, 0);
}

int fdatasync(int fd) { return fsync(fd); }
