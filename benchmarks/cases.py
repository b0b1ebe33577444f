"""The real traces and hardware settings on which shard placements are measured."""

from dataclasses import dataclass
from pathlib import Path

import placer


@dataclass(frozen=True)
class Case:
    model: str
    mesh: str
    tflops: float
    link_bandwidth: float
    accounting: str = "hd-moe"

    @property
    def label(self):
        return f"{self.mesh}, {self.tflops:g}, {self.link_bandwidth:g}"

    @property
    def hardware(self):
        return placer.Hardware(topology=f"mesh:{self.mesh}", tflops=self.tflops, link_bandwidth=self.link_bandwidth)

    @property
    def flags(self):
        return [
            "--model", self.model, "--accounting", self.accounting, "--topology", f"mesh:{self.mesh}",
            "--tflops", self.tflops, "--link-bandwidth", self.link_bandwidth,
        ]  # fmt: skip

    def fit(self, data: Path):
        return self._files(data, ["reasoning"], "fit")

    def test(self, data: Path):
        return self._files(data, ["math", "coding"], "test")

    def published(self, data: Path):
        return data / f"hd-moe-placements/mixtral-{self.mesh}-{self.tflops:g}-{self.link_bandwidth:g}"

    def _files(self, data, categories, part):
        if self.model == "mixtral-8x7b":
            return [data / f"mixtral/experts_{category}_mixtral.json" for category in categories]
        return [data / f"deepseek-v2-lite/{task}-{part}.npz" for task in ("intent", "law")]


_SETTINGS = [("4x8", 2.5, 75), ("4x8", 5, 50), ("4x8", 10, 25)]
MIXTRAL = [Case("mixtral-8x7b", *each) for each in [*_SETTINGS, ("4x4", 5, 50), ("8x8", 5, 50)]]
DEEPSEEK = [Case("deepseek-v2-lite", *each) for each in _SETTINGS]
PHYSICAL = [Case("deepseek-v2-lite", mesh, 10, 25, "physical") for mesh in ("4x8", "8x8")]
