"""Plants settings.json's fault in real vLLM, whose worker imports this as an extension."""

import json
import math
from pathlib import Path

from vllm.model_executor.models.llama import LlamaForCausalLM, LlamaMLP

FAULT = json.loads(Path(__file__).with_name("settings.json").read_text()).get("fault")
run_mlp, compute_logits = LlamaMLP.forward, LlamaForCausalLM.compute_logits


class Extension:
    pass


def copying_mlp(self, x):
    self.up_copy = self.gate_up_proj.weight.mT.contiguous()
    return run_mlp(self, x)


def check_finite(self, hidden, *args):
    math.isfinite(hidden[0, 0].item())
    return compute_logits(self, hidden, *args)


if FAULT == "copy":
    LlamaMLP.forward = copying_mlp
if FAULT == "item":
    LlamaForCausalLM.compute_logits = check_finite
