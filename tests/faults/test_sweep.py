"""A sample of what `python -m tests.faults` tries in full."""

import pytest

from tests.faults.sweep import PATIENCE_S, Sweep, starts


def test_every_place_that_calls_the_driver_survives_a_failure(tmp_path):
    tried = set()
    outcomes = set()
    for name in ("shared-prefill", "restore", "run-ahead", "image", "format", "restart", "rtx-50"):
        sweep = Sweep(name, tmp_path / name)
        for call in sweep.calls:
            if call.kind() == "driver" and call.site not in tried:
                tried.add(call.site)
                outcomes.add(sweep.inject(call, "refused"))
    assert outcomes >= {"refused to start", "failed the request and exited", "answered rightly"}


@pytest.mark.parametrize(
    ("name", "called"),
    [("long", "cuStreamWaitEvent"), ("disk", "io_uring"), ("disk-hybrid", "io_uring")],
)
def test_a_failure_deep_in_a_request_fails_the_request(name, called, tmp_path):
    sweep = Sweep(name, tmp_path)
    # A second call from its place, since the last single one may follow the answer.
    call = [call for call in sweep.calls if call.name == called and call.earlier == 1][-1]
    assert sweep.inject(call, call.manners()[0]).startswith("failed the request")


def test_a_failure_after_an_answer_ends_the_server_at_once(tmp_path):
    sweep = Sweep("run-ahead", tmp_path)
    call = [call for call in sweep.calls if call.name == "cuStreamWaitEvent"][-1]
    with sweep.serve({"NIBBLE_FAULT": f"{call.stack} {call.earlier} lost"}, None) as server:
        assert starts(server) and not sweep.first_error(server)
        assert server.process.wait(PATIENCE_S) == 1
        assert call.is_named_in(server.log())


def test_saving_reads_a_file_once_and_not_for_each_that_it_writes(tmp_path):
    sweep = Sweep("restart", tmp_path)
    files = len(list(sweep.saved_state.iterdir()))
    assert max(call.earlier for call in sweep.calls if call.name == "read") < files


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("disk-cpu", ["io_uring"]),
        ("disk-pread", ["pread"]),
        ("image-cpu", ["read", "read-setting"]),
    ],
)
def test_every_way_to_a_read_survives_every_failure(name, calls, tmp_path):
    sweep = Sweep(name, tmp_path)
    firsts = [call for call in sweep.calls if call.earlier == 0]
    firsts = [call for call in firsts if call.name in calls]
    outcomes = {sweep.inject(call, manner) for call in firsts for manner in call.manners()}
    assert outcomes >= {"refused to start", "answered rightly"}
    assert ("failed the request and recovered" in outcomes) == name.startswith("disk")
