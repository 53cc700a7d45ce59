#include "rt/cuda/route.h"
#define PENDING(Type, name)                                                    \
    __attribute__((weak)) void cuda_##name(Lowering *lowering, const Type *op) \
    {                                                                          \
        (void)op;                                                              \
        cuda_refuse(lowering, "no kernel for " #name);                         \
    }
PENDING(LinearOp, linear_decode)
PENDING(LinearOp, linear_prefill)
PENDING(ExpertsOp, experts_decode)
PENDING(ExpertsOp, experts_prefill)
PENDING(DeltaNetOp, deltanet_decode)
PENDING(DeltaNetOp, deltanet_prefill)
PENDING(HyperReadOp, hyper_read_decode)
PENDING(HyperReadOp, hyper_read_prefill)
PENDING(IndexerOp, indexer)
PENDING(AttentionOp, attention)
PENDING(NgramOp, ngram)
PENDING(DequantizeOp, dequantize)
PENDING(RepeatOp, repeat)
