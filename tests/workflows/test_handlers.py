"""Handlers on a job get what they would from one of MONAI's evaluators."""

import pytest
import torch
from ignite.engine import Events
from monai.handlers import CheckpointLoader, MeanDice, MetricsSaver, PostProcessing, StatsHandler

from hilum.core.errors import RefusedError, UsageError
from hilum.core.outcome import CaseResult
from hilum.workflows.cohort.loop import CohortJob

pytestmark = pytest.mark.filterwarnings("ignore:ignoring non-scalar output", "ignore:Mean of empty slice")


class Lengths(CohortJob):
    columns = ("length",)

    def identify(self, item):
        return {"case": item}

    def process(self, item):
        if item == "bad":
            raise RefusedError("no good")
        return CaseResult(item, facts={"length": len(item)})


class On:
    def __init__(self, event, call):
        self.event, self.call = event, call

    def attach(self, engine):
        engine.add_event_handler(self.event, self.call)


def test_handlers_see_each_case_and_the_means(tmp_path, capsys):
    seen = []
    handlers = [
        On(Events.ITERATION_STARTED, lambda engine: seen.append(engine.state.batch[0]["case"])),
        On(Events.ITERATION_COMPLETED, lambda engine: seen.append(engine.state.output[0]["result"].status)),
        On(Events.COMPLETED, lambda engine: seen.append(engine.state.metrics)),
        StatsHandler(name="lengths"),
        MetricsSaver(str(tmp_path / "saved"), metric_details="length", batch_transform=lambda batch: batch),
    ]
    outcome = Lengths(["a", "bad", "ccc"], tmp_path, val_handlers=handlers).run()
    assert seen == ["a", "done", "bad", "refused", "ccc", "done", {"length": 2, "done": pytest.approx(2 / 3)}]
    assert [case.case for case in outcome.cases] == ["a", "bad", "ccc"]
    assert "length: 2.0000" in capsys.readouterr().out
    assert "3.0000" in (tmp_path / "saved" / "length_raw.csv").read_text()


def test_a_handler_can_end_the_run(tmp_path):
    stop = On(Events.ITERATION_COMPLETED, lambda engine: engine.terminate())
    assert len(Lengths(["a", "b"], tmp_path, val_handlers=[stop]).run().cases) == 1


@pytest.mark.parametrize(
    ("handler", "workers", "cause"),
    [
        (StatsHandler(), 2, "use one worker"),
        (PostProcessing(lambda data: data), 1, "add its transforms to postprocessing"),
        (MeanDice(), 1, "a handler failed: TypeError"),
        (On(Events.STARTED, lambda: 1 / 0), 1, "a handler failed: ZeroDivisionError"),
    ],
)
def test_what_cannot_take_effect_is_refused(tmp_path, handler, workers, cause):
    with pytest.raises(UsageError, match=cause):
        Lengths(["a", "b"], tmp_path, workers, val_handlers=[handler]).run()


def test_a_job_that_cannot_follow_new_weights_refuses_them(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    job = Lengths(["a"], tmp_path)
    job.network = torch.nn.Linear(2, 2)
    job.val_handlers = [CheckpointLoader(str(tmp_path / "other.pt"), {"model": job.network})]
    with pytest.raises(UsageError, match="set weights instead"):
        job.run()
