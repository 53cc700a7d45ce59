// rt/load/transfer.h: carries out a manifest.
#pragma once
#include "rt/load/loader.h"
#include "rt/load/manifest.h"

u64 transfer_staging_bytes(const Manifest *manifest);

// Sets the manifest's bases, and every address that is bound to them.
MUST_USE bool transfer_allocate(Manifest *manifest, Backend *backend, Error *err);

// `reader` is NULL for seeded weights.
MUST_USE bool transfer_run(Manifest *manifest, Arena scratch, Reader *reader, Workers *workers,
                           Backend *backend, Progress progress, Error *err);
