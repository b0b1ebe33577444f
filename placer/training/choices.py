"""The named settings. Free of heavy imports, so that `--help` can list them quickly."""

from typing import Literal

Framework = Literal["transformers", "torchtitan"]
Precision = Literal["mixed", "bf16"]
Recompute = Literal["none", "full"]
