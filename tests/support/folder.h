// tests/support/folder.h: a temporary folder for one test's files.
#pragma once
#include "rt/base/str.h"

// Give these to TestSuite as .init and .fini.
void folder_create(void);
void folder_remove(void);

// Lasts as long as the test. Creates the folders above it.
const char *folder_path(const char *name);
void folder_write(const char *name, Str content);

// Fails the test unless the message holds `wanted`.
#define expect_message(err, wanted) \
    cr_expect(strstr((err).message, wanted), "\"%s\" lacks \"%s\"", (err).message, wanted)
