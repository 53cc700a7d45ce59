// rt/op/expert_cache.h: which experts the GPU keeps, or RAM if they exceed it. One pool serves all
// layers; it evicts the expert with the fewest uses, where a use counts half as much after every
// half-life of tokens. Experts are numbered across layers. It moves no bytes.
#pragma once
#include "rt/base/base.h"

#define NO_SLOT UINT32_MAX
#define NO_EXPERT UINT32_MAX

typedef struct ExpertCache ExpertCache;

// Every slot starts empty.
ExpertCache *expert_cache_new(Arena *arena, u32 expert_count, u32 slot_count);
u32 expert_cache_slot(const ExpertCache *cache, u32 expert);

// Lets `tokens` tokens of time pass. Returns what one of their uses counts for: a long run stands
// for no more than a half-life, so that a prompt cannot drown the answer's routing.
f32 expert_cache_advance(ExpertCache *cache, u32 tokens);
// The same for a run that meets every layer's experts in turn. Those in slots age only when they
// are next released, or else the first layers' new uses would evict what the later layers are about
// to use.
f32 expert_cache_advance_lazily(ExpertCache *cache, u32 tokens);

// Counts uses of an expert, and protects it from eviction until it is released.
void expert_cache_hold(ExpertCache *cache, u32 expert, f32 uses);
void expert_cache_release(ExpertCache *cache, u32 expert);

// Its uses, each at what it is worth now.
f32 expert_cache_uses(const ExpertCache *cache, u32 expert);
// The expert must not be held.
void expert_cache_set_uses(ExpertCache *cache, u32 expert, f32 uses);

// The expert that the next admission would evict, or NO_EXPERT.
u32 expert_cache_victim(const ExpertCache *cache);
// Whether an expert is used so much more than that one as to repay a copy that nothing waits for.
bool expert_cache_deserves_slot(const ExpertCache *cache, u32 expert);
// Gives a held expert the slot of the least used one. NO_SLOT when all are held, or, unless
// `always`, when that one is used more than this.
u32 expert_cache_admit(ExpertCache *cache, u32 expert, bool always);

// Empties a slot that is not held, and keeps it so until it is taken back. Returns the expert that
// was there, or NO_EXPERT.
u32 expert_cache_lend(ExpertCache *cache, u32 slot);
void expert_cache_take_back(ExpertCache *cache, u32 slot);
