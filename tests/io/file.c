#include <criterion/criterion.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "tests/support/folder.h"

TestSuite(file, .init = folder_create, .fini = folder_remove);

static void expect_unreadable(const char *name, const char *cause)
{
    Arena arena = arena_reserve(4 * KIB);
    Str text;
    Error err = {0};
    cr_assert_not(file_read_all(&arena, folder_path(name), &text, &err));
    expect_message(err, folder_path(name));
    expect_message(err, cause);
}

Test(file, reads_through_a_link)
{
    folder_write("blobs/1f", S("a\0b"));
    cr_assert_eq(symlink("blobs/1f", folder_path("config.json")), 0);
    Arena arena = arena_reserve(KIB);
    Str text;
    Error err;
    cr_assert(file_read_all(&arena, folder_path("config.json"), &text, &err));
    cr_expect(str_equal(text, S("a\0b")));
    cr_expect_eq(text.at[3], '\0');
}

Test(file, names_what_is_there_instead)
{
    static char large[8 * KIB];
    folder_write("stub", S("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n"));
    folder_write("folder/large", (Str){large, sizeof large});
    cr_assert_eq(symlink("gone", folder_path("link")), 0);
    cr_assert_eq(mkfifo(folder_path("pipe"), 0600), 0);

    expect_unreadable("stub", "git lfs pull");
    expect_unreadable("folder", "is a folder");
    expect_unreadable("folder/large", "too large");
    expect_unreadable("link", "link to a file that is gone");
    expect_unreadable("pipe", "pipe");
    expect_unreadable("absent", "is missing");
    cr_expect(file_exists(folder_path("link")));
    cr_expect_not(file_exists(folder_path("absent")));
}

Test(file, refuses_a_file_over_the_limit_without_reading_it)
{
    folder_write("tokenizer.json", S("{}"));
    cr_assert_eq(truncate(folder_path("tokenizer.json"), FILE_MAX_BYTES + 1), 0);
    Arena arena = arena_reserve(GIB);
    const u8 *start = arena.next;
    Str text;
    Error err;
    cr_assert_not(file_read_all(&arena, folder_path("tokenizer.json"), &text, &err));
    expect_message(err, "too large");
    cr_expect_eq(arena.next, start);
}
