// tests/sim/memory.h: device memory and registered host memory.
#pragma once
#include "tests/sim/sim.h"

// Each allocation has a terabyte of device addresses to itself, none of them valid on the host.
#define DEVICE_BASE ((u64)0xD << 56)
#define ALLOCATION_SHIFT 40
#define MAX_ALLOCATIONS 65536
#define SHARED_WINDOW ((u64)0xC << 56) // Generic addresses of shared memory start here.

typedef struct {
    u8 *host;
    u64 bytes;
    // Device memory is kept inverted (all ones here), so untouched pages read as 0xFF for free.
    u64 inversion;
    u64 start;    // Within its terabyte.
    u32 *writers; // For each word, the number of the last launch that wrote it.
} Allocation;

extern Allocation allocations[MAX_ALLOCATIONS];

// Where some bytes are kept.
typedef struct {
    u8 *host; // NULL unless they lie within one allocation.
    u64 inversion;
} Location;

static inline u64 offset_in(const Allocation *allocation, u64 address)
{
    return (address & (((u64)1 << ALLOCATION_SHIFT) - 1)) - allocation->start;
}

static inline const Allocation *allocation_of(u64 address)
{
    u64 index = (address - DEVICE_BASE) >> ALLOCATION_SHIFT;
    return &allocations[index < MAX_ALLOCATIONS ? index : 0]; // Allocation 0 is empty.
}

static inline Location memory_locate(u64 address, u64 bytes)
{
    const Allocation *allocation = allocation_of(address);
    u64 offset = offset_in(allocation, address);
    if (bytes > allocation->bytes || offset > allocation->bytes - bytes)
        return (Location){0};
    return (Location){allocation->host + offset, allocation->inversion};
}

static inline u32 *memory_writer(u64 address)
{
    const Allocation *allocation = allocation_of(address);
    return &allocation->writers[offset_in(allocation, address) / 4];
}

// The registration that holds this host byte, or NULL.
const Allocation *memory_registration(const void *host);
void memory_copy(Location to, Location from, u64 bytes);
