"""What perfci knows of each engine: its metrics, log lines, switches and step functions."""

from perfci.diagnose.engines.sglang import SGLANG
from perfci.diagnose.engines.vllm import VLLM

# Logs and metrics are matched against every engine, since a serving layer may wrap any.
ENGINES = (VLLM, SGLANG)
