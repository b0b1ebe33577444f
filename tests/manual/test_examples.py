"""Every page's commands and Python, and every example in `--help`, run in order in an empty folder.

Files that an example takes for granted get stand-ins, and searches are cut to a layer at quick effort.
"""

import re
from functools import partial
from pathlib import Path

import click
import msgspec
import pytest

import placer
from placer_cli.main import main

from . import stand_ins
from .pages import MANUAL, commands

PRESETS = {path.stem for path in (stand_ins.DATA / "models").iterdir()}
READ = ("plan_path", "plan", "source", "folder", "current", "baseline", "placement")


def needs_more(words):
    """A real model, or a Dask cluster. tests/checkpoints and tests/batch have those."""
    return words[0] in ("record", "fidelity") or "--scheduler" in words


def is_ours(language, code):
    return language == "python" and "placer." in code and "import torch" not in code


def parse(words):
    """The texts that a command line gives, by parameter. Of a repeated option, the last."""
    command = main.commands[words[0]]
    values = command.make_parser(click.Context(command)).parse_args(words[1:])[0]
    last = {key: value[-1] if isinstance(value, list) else value for key, value in values.items()}
    return {key: value for key, value in last.items() if isinstance(value, str | tuple)}


class Reader:
    """Follows one page."""

    def __init__(self, run, plans):
        self.run, self.plans = run, plans
        self.models = {}  # By the files that the page's own commands wrote.

    def command(self, words, code):
        name, given = words[0], parse(words)
        files = [*given.get("inputs", ()), *(given[key] for key in READ if key in given)]
        model = self.model(given.get("model"), files)
        wants_replicas = name == "export" or "current" in given
        ranks = int(given.get("ranks", 8 if wants_replicas else 0))
        self.provide(files, model, ranks, given.get("placement"))
        if name == "permute":
            stand_ins.write_checkpoint(Path(given["checkpoint"]), model)
        if name in ("solve", "batch"):
            layers = ",".join(map(str, stand_ins.first_layers(model, 2 if "--prebroadcast" in code else 1)))
            cuts = {"layers": layers, "effort": "quick"}
            words = [*words, *(f"--{key}={value}" for key, value in cuts.items() if key not in given)]
        if "output" in given:
            self.models[Path(given["output"])] = model

        if error := re.search(r"^Error: .*", code, re.MULTILINE):
            assert error[0] in self.run(*words, status=2).stderr
        elif name == "solve" and files == ["sample"]:  # Many pages start alike.
            if (key := tuple(words)) not in self.plans:
                self.run(*words)
                self.plans[key] = Path(given["output"]).read_bytes()
            Path(given["output"]).write_bytes(self.plans[key])
        else:
            self.run(*words, *["--jobs", 1] * (name == "batch"))

    def python(self, code):
        texts = re.findall(r'"([^"]*)"', code)
        files = [text for text in texts if re.fullmatch(r"\S+\.(pt|npz)|data/\S+", text)]
        self.provide(files, next((text for text in texts if text in PRESETS), stand_ins.SAMPLE_MODEL))
        exec(code, {"placer": placer})

    def model(self, named, files):
        if named and named.endswith("config.json"):
            stand_ins.write_config(Path(named))
        of_plan = (
            self.models[path] for file in files for path in (Path(file), Path(file).parent) if path in self.models
        )
        return named.lower() if named else next(of_plan, stand_ins.SAMPLE_MODEL)

    def provide(self, files, model, ranks=0, placement=None):
        slots = placer.read_plan("plan.json").num_slots if placement else None
        for file in files:
            if not file.startswith("sample") and not {Path(file), Path(file).parent} & set(self.models):
                stand_ins.write(file, model, ranks, slots)


def cut_short(solve, kind):
    def short(*arguments, options=None, **named):
        model = next((each for each in arguments if isinstance(each, str) and each in PRESETS), stand_ins.SAMPLE_MODEL)
        options = msgspec.structs.replace(options or kind(), layers=stand_ins.first_layers(model), effort="quick")
        return solve(*arguments, options=options, **named)

    return short


@pytest.fixture(scope="module")
def plans():
    return {}


@pytest.mark.parametrize(
    "page",
    [
        page
        for page, blocks in MANUAL.items()
        if any(is_ours(*block) or not all(map(needs_more, commands(block[1]))) for block in blocks)
    ],
)
def test_examples_run(placer_command, monkeypatch, plans, page):
    reader = Reader(placer_command, plans)
    for language, code in MANUAL[page]:
        if is_ours(language, code):
            with monkeypatch.context() as patch:
                patch.setattr(placer, "solve", cut_short(placer.solve, placer.Options))
                patch.setattr(placer, "solve_replicas", cut_short(placer.solve_replicas, placer.ReplicaOptions))
                patch.setattr(placer, "batch", partial(placer.batch, jobs=1))  # Starting processes costs more.
                reader.python(code)
        for words in commands(code):
            if not needs_more(words):
                reader.command(words, code)
