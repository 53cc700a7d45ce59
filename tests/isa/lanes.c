// Divergence, exchanges between lanes, barriers and memory.
#include "tests/isa/probe.h"

TestSuite(isa_lanes, .init = gpu_open);

// t0 is the thread's word of the shared array `s`, and t1 the array's start.
#define SHARED_WORDS ".shared .align 16 .b32 s[256]; mov.u32 t1, s; mad.lo.u32 t0, tid, 4, t1;"

Test(isa_lanes, shuffles)
{
    EXPECT_R0(lane ^ 5, "shfl.sync.bfly.b32 r0, lane, 5, 31, -1;");
    EXPECT_R0(lane < 3 ? 99 : lane - 3,
              "shfl.sync.up.b32 r0|p0, lane, 3, 0, -1; @!p0 mov.u32 r0, 99;");
    EXPECT_R0(lane % 8 < 6 ? lane + 2 : lane, "shfl.sync.down.b32 r0, lane, 2, 0x181F, -1;");
    EXPECT_R0(lane / 4 * 4 + 1, "shfl.sync.idx.b32 r0, lane, 5, 0x1C1F, -1;");
    EXPECT_R0(7,
              "setp.eq.u32 p0, lane, 9; @p0 mov.u32 t0, 7; shfl.sync.idx.b32 r0, t0, 9, 31, -1;");
}

Test(isa_lanes, votes_and_reductions)
{
    EXPECT_R0(0x1F, "setp.lt.u32 p0, lane, 5; vote.sync.ballot.b32 r0, p0, -1;");
    EXPECT_R0(
        1, "setp.lt.u32 p0, lane, 5; vote.sync.any.pred p1, p0, -1; vote.sync.all.pred p2, !p0, -1;"
           "@p1 add.u32 r0, r0, 1; @p2 add.u32 r0, r0, 2;");
    EXPECT_R0(0x11111111u << lane % 4, "and.b32 t0, lane, 3; match.any.sync.b32 r0, t0, -1;");
    EXPECT_R0(31 * 32 / 2, "redux.sync.add.u32 r0, lane, -1;");
    EXPECT_R0(-4, "sub.s32 t0, lane, 4; redux.sync.min.s32 r0, t0, -1;");
    EXPECT_R0(lane | 15,
              "and.b32 t0, lane, 16; shl.b32 t0, 0xFFFF, t0; redux.sync.max.u32 r0, lane, t0;");
    EXPECT_R0((1u << lane) - 1, "mov.u32 r0, %lanemask_lt;");
}

Test(isa_lanes, lanes_meet_again_after_loops_of_different_lengths)
{
    EXPECT_R0((lane ^ 1) * ((lane ^ 1) + 1) / 2,
              "mov.u32 t0, lane; again: setp.eq.u32 p0, t0, 0; @p0 bra done;"
              "add.u32 r0, r0, t0; sub.u32 t0, t0, 1; bra again;"
              "done: shfl.sync.bfly.b32 r0, r0, 1, 31, -1;");
}

Test(isa_lanes, a_shuffle_waits_for_lanes_that_are_later_in_the_text)
{
    EXPECT_R0(lane < 16 ? 0 : 5, "setp.lt.u32 p0, lane, 16; @p0 bra aside;"
                                 "back: shfl.sync.bfly.b32 r0, r0, 16, 31, -1; bra end;"
                                 "aside: mov.u32 r0, 5; bra back; end:");
}

Test(isa_lanes, lanes_and_warps_that_exit_are_not_waited_for)
{
    EXPECT_R0(tid < 40 ? (tid < 32 ? -1u : 0xFF) : 0,
              "setp.ge.u32 p0, tid, 40; @p0 ret; bar.sync 0; vote.sync.ballot.b32 r0, !p0, -1;",
              .threads = 96);
}

Test(isa_lanes, barriers_order_shared_memory)
{
    EXPECT_R0(tid ^ 100,
              SHARED_WORDS
              "st.shared.u32 [t0], tid; bar.sync 0;"
              "xor.b32 t2, tid, 100; mad.lo.u32 t2, t2, 4, t1; ld.shared.u32 r0, [t2];",
              .threads = 128);
    EXPECT_R0(tid ^ 32,
              SHARED_WORDS
              "st.shared.u32 [t0], tid; shr.u32 t3, tid, 6; add.u32 t3, t3, 1; bar.sync t3, 64;"
              "xor.b32 t2, tid, 32; mad.lo.u32 t2, t2, 4, t1; ld.shared.u32 r0, [t2];",
              .threads = 128);
    EXPECT_R0(70, "setp.lt.u32 p0, tid, 70; bar.red.popc.u32 r0, 0, p0;", .threads = 128);
}

Test(isa_lanes, warps_may_write_neighbouring_bytes)
{
    EXPECT_R0(0x03020100,
              SHARED_WORDS "shr.u32 t2, tid, 5; mad.lo.u32 t3, lane, 4, t1; add.u32 t4, t3, t2;"
                           "st.shared.u8 [t4], t2; bar.sync 0; ld.shared.u32 r0, [t3];",
              .threads = 128);
}

Test(isa_lanes, loads_extend_and_address_every_space)
{
#define STORED SHARED_WORDS "st.shared.u32 [t0], 0x8001FF02;"
    EXPECT_R0(-1, STORED "ld.shared.s8 r0, [t0 + 1];");
    EXPECT_R0(0x8001, STORED "ld.shared.u16 r0, [t0 + 4 + -2];");
    EXPECT_R0(-1, STORED "ld.shared.s32 w0, [t0]; mov.b64 {_, r0}, w0;");
    EXPECT_R0(0x8001FF02, STORED "cvt.u64.u32 w0, t0; cvta.shared.u64 w0, w0; ld.u32 r0, [w0];");
    EXPECT_R0(lane, "mad.wide.u32 w0, tid, 16, in; mov.b64 w1, {tid, lane};"
                    "st.global.cg.v2.b64 [w0], {w1, w1}; ld.relaxed.gpu.global.u32 r0, [w0 + 12];");
    EXPECT_R0(tid,
              "mov.u32 t0, dynamic; mad.lo.u32 t0, tid, 2048, t0; st.shared.u32 [t0], tid; "
              "ld.volatile.shared.u32 r0, [t0];",
              .shared_bytes = 65536, .opt_in_bytes = 65536);
}

Test(isa_lanes, atomics_count_every_thread)
{
    EXPECT_R0(127 * 128 / 2,
              SHARED_WORDS "st.shared.u32 [t0], 0; bar.sync 0; red.shared.add.u32 [s], tid;"
                           "bar.sync 0; ld.shared.u32 r0, [s];",
              .threads = 128);

    Words out;
    probe_run(&(Probe){"atom.acq_rel.gpu.global.inc.u32 r0, [in + 4096 - 4], 99;", .blocks = 5},
              &(Words){0}, &out);
    u32 counts[100] = {0};
    for (u32 thread = 0; thread < 160; thread++) {
        cr_assert_lt(out.of[thread][0], 100);
        counts[out.of[thread][0]]++;
    }
    for (u32 ticket = 0; ticket < 100; ticket++)
        cr_assert_eq(counts[ticket], ticket < 60 ? 2 : 1);
}

Test(isa_lanes, an_asynchronous_copy_fills_past_its_source_with_zeros)
{
    Words in = {0};
    Words out;
    memset(&in, 0xAB, sizeof in);
    probe_run(
        &(Probe){SHARED_WORDS
                 "mad.lo.u32 t0, tid, 16, t1; mad.wide.u32 w0, tid, 16, in; min.u32 t2, tid, 16;"
                 "cp.async.cg.shared.global [t0], [w0], 16, t2; cp.async.commit_group;"
                 "cp.async.commit_group; cp.async.wait_group 1;"
                 "ld.shared.v4.b32 {r0, r1, r2, r3}, [t0];"},
        &in, &out);
    for (u32 lane = 0; lane < 32; lane++)
        for (u32 i = 0; i < 16; i++)
            cr_assert_eq(((const u8 *)out.of[lane])[i], i < lane ? 0xAB : 0);
}

Test(isa_lanes, an_unset_value_may_be_computed_with_if_it_is_then_dropped)
{
    EXPECT_R0(lane < 8 ? 2 * lane : 0, "setp.lt.u32 p0, lane, 8; @p0 mov.u32 t0, lane; add.u32 t0, "
                                       "t0, t0; selp.u32 r0, t0, 0, p0;");
}
