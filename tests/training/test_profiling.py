import json

import pytest
from xprof.convert.raw_to_tool_data import xspace_to_tool_data


@pytest.mark.slow
def test_the_profiler_finds_the_steps_and_their_scopes(minimal_flags, tfcap, tmp_path):
    flags = [*minimal_flags, f"--out={tmp_path}", "--epochs=1"]
    assert tfcap("train", *flags, "--profile_steps=3,5").status == 0
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    events = json.loads(xspace_to_tool_data([str(trace)], "trace_viewer", {})[0])["traceEvents"]
    spans = [event for event in events if event.get("ph") == "X"]
    steps = sorted((e for e in spans if e["name"].startswith("train ")), key=lambda e: e["ts"])
    assert [step["name"] for step in steps] == ["train 3", "train 4", "train 5"]
    for step in steps:
        span_names = {e["name"] for e in spans if 0 <= e["ts"] - step["ts"] <= step["dur"]}
        assert span_names >= {"input", "recurrence", "output", "update"}
    assert "took only 0 steps" in tfcap("train", *flags, "--profile_steps=3,5").err


@pytest.mark.parametrize("steps", ["10", "20,10", "0,5", "a,b"])
def test_an_invalid_step_range_is_refused(animals, tfcap, tmp_path, steps):
    outcome = tfcap("train", *animals, f"--out={tmp_path}", f"--profile_steps={steps}")
    outcome.assert_user_error("as in 10,20")
