"""The one place where a change, a verdict, a failure or a finding becomes words."""

from perfci.wording.findings import failure_sentence, finding_headline, finding_sentences
from perfci.wording.phrases import (
    change_phrase,
    interval_phrase,
    metric_label,
    overhead_change_phrase,
    overhead_phrase,
    percent_phrase,
)
from perfci.wording.sentences import verdict_headline, verdict_sentences, verdict_summary

__all__ = [
    "change_phrase",
    "failure_sentence",
    "finding_headline",
    "finding_sentences",
    "interval_phrase",
    "metric_label",
    "overhead_change_phrase",
    "overhead_phrase",
    "percent_phrase",
    "verdict_headline",
    "verdict_sentences",
    "verdict_summary",
]
