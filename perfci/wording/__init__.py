"""The one place where a change, a verdict, a failure or a finding becomes words."""

from perfci.wording.findings import failure_sentence, finding_headline, finding_sentences
from perfci.wording.headlines import headline_metric, verdict_headline, verdict_summary
from perfci.wording.phrases import (
    arm_label,
    difference_phrase,
    figure_text,
    metric_label,
    overhead_phrase,
    percent_phrase,
)
from perfci.wording.rows import verdict_rows
from perfci.wording.sentences import verdict_sentences

__all__ = [
    "arm_label",
    "difference_phrase",
    "failure_sentence",
    "figure_text",
    "finding_headline",
    "finding_sentences",
    "headline_metric",
    "metric_label",
    "overhead_phrase",
    "percent_phrase",
    "verdict_headline",
    "verdict_rows",
    "verdict_sentences",
    "verdict_summary",
]
