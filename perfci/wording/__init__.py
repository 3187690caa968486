"""The one place where a change, a verdict, a failure or a finding becomes words."""

from perfci.wording.findings import failure_sentence, finding_sentences
from perfci.wording.headlines import headline_metric, verdict_headline, verdict_summary
from perfci.wording.phrases import (
    arm_label,
    difference_phrase,
    figure_text,
    metric_label,
    overhead_phrase,
)

__all__ = [
    "arm_label",
    "difference_phrase",
    "failure_sentence",
    "figure_text",
    "finding_sentences",
    "headline_metric",
    "metric_label",
    "overhead_phrase",
    "verdict_headline",
    "verdict_summary",
]
