// ptx/route.h
#pragma once

#define ROUTE_MAX_EXPERTS 1024
#define ROUTE_MAX_CHOSEN 32
#define ROUTE_WARPS 4
#define ROUTE_ARGS(X)                                                         \
    X(ptr, ids) X(ptr, weights) X(ptr, logits) X(ptr, replayed) X(u32, stride) \
    X(u32, tokens)
