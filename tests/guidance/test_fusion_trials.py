from pathlib import Path


def test_fusion_beats_each_source_and_stops_in_time(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from fusion_trials import score_fusion

    scores = score_fusion(12, seed=0)
    alone = max(scores["tissue accuracy, image alone"], scores["tissue accuracy, force alone"])
    assert scores["tissue accuracy, fused"] > alone > 0.8
    assert scores["false stops"] == 0
    assert all(scores[f"{event}: longest delay in frames"] <= 2 for event in ("jump", "protected", "rupture"))
