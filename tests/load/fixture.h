// tests/load/fixture.h: writes small checkpoints into the test's folder, and loads them into a
// backend that holds uploads back until they are waited for, as a GPU may.
#pragma once
#include <criterion/criterion.h>
#include <string.h>

#include "rt/load/loader.h"
#include "tests/support/folder.h"

#define LOAD_SUITE(name) TestSuite(name, .init = fixture_create, .fini = folder_remove)

void fixture_create(void);
extern Arena test_arena;

// Adds a tensor to the shard being written. `shape` is like "2,3". NULL data leaves a hole.
PRINTF_LIKE(4, 5)
void put(const char *dtype, const char *shape, const void *data, const char *name, ...);
// A tensor in which every byte is the same.
PRINTF_LIKE(4, 5)
void put_filled(const char *dtype, const char *shape, u8 byte, const char *name, ...);
void write_shard(const char *file);
// Of the shards written since the last index.
void write_index(void);
// Writes `file` of the shared data as `name`, or skips the test.
Str copy_shared(const char *file, const char *name);
Str read_shared(const char *file);

Loader *open_loader(void);
Loader *open_seeded(void);
Loader *open_quantising(Quantising quantising);
LoadSizes check(Loader *loader);
void load(Loader *loader);
void expect_open_fails(const char *cause);
void expect_check_fails(Loader *loader, const char *cause);
void expect_read_fails(Loader *loader, const char *cause);

// The number of the one registration that holds all these bytes, or -1.
int pin_holding(const void *start, u64 bytes);
f32 weight_at(const Weight *weight, u32 row, u32 col);
