"""Finer scales make an int8 file larger than `train --size` planned for."""

from dataclasses import replace

import pytest

from export import pipeline
from export.spec import choose_spec
from export.verify.verdict import DIVERGENCE_LIMITS, judge
from train.checkpoint import Checkpoint


@pytest.mark.parametrize("only_finer_passes", [False, True])
def test_a_passing_file_that_fits_is_preferred(
    trained, untrained, monkeypatch, capsys, only_finer_passes
):
    training = Checkpoint.load(trained).training
    assert training["settings"]["options"]["size"] is None
    training["settings"]["options"]["size"] = 20_000
    plain, spec = Checkpoint.load(untrained((72,))), choose_spec(".npz", "int8")
    sized = replace(plain, training=training)
    files = [("", candidate.load()) for candidate in pipeline.candidates_for(plain, spec, None)]
    *coarse, finer = (verdict.long_run.divergence for verdict in judge(plain, files, None, 10_000))
    limit = (min(coarse) + finer) / 2 if only_finer_passes else 1.2 * min(coarse)
    monkeypatch.setitem(DIVERGENCE_LIMITS, "int8", limit)

    assert pipeline.passing_candidates(plain, [spec])[0].has_block_scales
    assert "--size" not in capsys.readouterr().err
    assert pipeline.passing_candidates(sized, [spec])[0].has_block_scales == only_finer_passes
    assert ("exceeds the --size" in capsys.readouterr().err) == only_finer_passes
