"""The report on one video."""

from dataclasses import dataclass, field
from typing import Any

from hilum.core.timeline import Timeline


@dataclass
class TaskReport:
    """What a task adds to the report on one video.

    Attributes:
        facts: Plain JSON values, added at the top level of report.json.
        figures: Heading to text, shown with the headline figures.
        notices: Sentences shown prominently, and kept in report.json.
        timelines: Heading to a timeline, drawn after that of the labels in view.
        template: A file in reports/templates to include in the page; it sees `context` as `task`.
        context: Values for that template.
        problem: Why this video counts as failed (exit status 1), though its outputs are written.
    """

    facts: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    timelines: dict[str, Timeline] = field(default_factory=dict)
    template: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
