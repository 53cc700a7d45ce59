// rt/load/packed.h: the form that `nibble checkpoint` writes; docs/checkpoints.md defines it.
#pragma once
#include "rt/load/csf.h"
#include "rt/load/loader.h"

#define MAX_COPIED_FILES 4096
#define PACKED_VERSION 1
#define PACKED_KEY "nibble" // In the index's metadata.
#define PACKED_CHECKSUMS_KEY "xxh3_64"

// verify.c. Any index passes that is not a packed folder's.
MUST_USE bool packed_check_version(const Json *index, Error *err);

typedef struct {
    const char *source;
    const char *out;
    u64 shard_bytes; // Only a single tensor or expert makes a shard larger.
    Progress progress;
} PackOptions;

// pack.c. Needs 3 GiB of address space, and touches little of it.
MUST_USE bool checkpoint_pack(Arena scratch, PackOptions options, u64 *written_bytes, Error *err);

// pack_plan.c: what goes where.

typedef struct {
    const Tensor *tensor; // For CSF, the first stream.
    const CsfCodec *csf;  // Or NULL.
    Part part;
    TensorInfo info; // As it is written.
    Str expert;      // The name of the expert whose slot holds it, or empty.
    u32 slot_place;
    u32 alignment;
    u64 position;
} PackItem;

typedef struct {
    const char *name;
    u64 bytes;
    Str header; // Empty for a file that is copied.
    const PackItem *items;
    u64 item_count;
    u64 checksum;
} PackFile;

typedef struct {
    PackFile *files; // Those that are copied, then the shards.
    u32 file_count;
    u64 bytes;
} PackPlan;

MUST_USE bool pack_plan(Arena *keep, Arena scratch, Catalog *catalog, const PackOptions *options,
                        PackPlan *out, Error *err);
// pack_side_files.c: adds all but the weights that the plan replaces.
MUST_USE bool pack_add_side_files(Arena *keep, Arena scratch, const Catalog *catalog,
                                  const char *source, PackPlan *plan, Error *err);
// Its length does not depend on the checksums.
MUST_USE bool pack_index(Arena *arena, const PackPlan *plan, Str *out, Error *err);
