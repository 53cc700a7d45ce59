#include "rt/cpu/cpu.h"

#include "rt/op/reference.h"

Backend *cpu_open(Arena *arena, Workers *workers)
{
    (void)workers;
    return reference_open(arena);
}
