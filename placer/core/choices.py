"""The named settings. Free of heavy imports, so that `--help` can list them quickly."""

from typing import Literal

Accounting = Literal["physical", "hd-moe"]
Meeting = Literal["home", "leader"]
Reduction = Literal["unicast", "tree"]
Routing = Literal["row-first", "column-first"]
Phase = Literal["decode", "prefill"]
Effort = Literal["quick", "normal", "best"]
# The servers whose ways of sharing tokens among replicas, and default layouts, the cost model knows.
Runtime = Literal["sglang", "tensorrt-llm", "vllm", "vllm-ascend"]
Dispatch = Literal["even", "nearest", "by-rank"]
Strategy = Literal["placer", "tp", "ep", "balanced-ep", "hybrid", "paper"]
ReplicaStrategy = Literal["placer", "default", "eplb", "eplb-hierarchical"]
Overflow = Literal["drop", "next-best"]
Basis = Literal["held-out", "unseen", "in-sample"]
GatingRule = Literal["placer", "paper", "paper-streaming"]
