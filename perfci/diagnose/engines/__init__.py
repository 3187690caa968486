"""What perfci knows of each engine: its metrics, log lines, switches and step functions."""

from perfci.diagnose.engines.sglang import SGLANG
from perfci.diagnose.engines.vllm import VLLM

# A log or a page of metrics is held against all of them, since a serving layer may wrap any.
ENGINES = (VLLM, SGLANG)
