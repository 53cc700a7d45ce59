#include "tests/support/folder.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static char root[] = "/tmp/nibble-test-XXXXXX";
static Arena paths;

void folder_create(void)
{
    cr_assert(mkdtemp(root));
    paths = arena_reserve(MIB);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void folder_remove(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *folder_path(const char *name)
{
    char *path = (char *)str_format(&paths, "%s%s%s", root, name[0] ? "/" : "", name).at;
    for (char *slash = path + 1; (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

void folder_write(const char *name, Str content)
{
    FILE *file = fopen(folder_path(name), "w");
    cr_assert(file);
    cr_assert_eq(fwrite(content.at, 1, content.length, file), content.length);
    cr_assert_eq(fclose(file), 0);
}
