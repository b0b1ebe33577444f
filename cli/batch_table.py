"""What `batch` prints: its progress, what would run, and the final table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from statistics import fmean

import click
from rich.console import Console
from rich.padding import Padding

from placer.core.parallel import Progress
from placer.core.wording import counted, gain_text
from placer.formats.summary import CSV_NAME, JSON_NAME, Entry, Result, Setting, Summary
from placer.jobs.batch import WAITING_FOR_RUN, WAITING_FOR_WORKERS, Batch
from placer.jobs.batch.store import PLANS
from placer.jobs.batch.sweep import spelled

from .output import new_table, progress_bar

_HEADERS = {"topology": "Topology", "tflops": "TFLOPS", "link_bandwidth": "GB/s", "batch": "Batch", "slots": "Slots"}
_NAMES_SHOWN = 3


@contextmanager
def progress(axes: Sequence[str]) -> Iterator[tuple[Progress, Callable[[Entry], None]]]:
    """A bar on a terminal. A log gets a line for each job instead, and one for each wait."""
    is_log, stage, count = not Console(stderr=True).is_terminal, "", ""
    with progress_bar() as show:

        def on_progress(new_stage: str, done: int, total: int) -> None:
            nonlocal stage, count
            if is_log and new_stage != stage and new_stage in (WAITING_FOR_RUN, WAITING_FOR_WORKERS):
                click.echo(f"{new_stage}...", err=True)
            stage, count = new_stage, f"[{done}/{total}]"
            show(stage, done, total)

        def on_job(entry: Entry) -> None:
            if is_log:
                click.echo(f"{count} {entry.status} {_title(entry, axes)}", err=True)

        yield on_progress, on_job


def print_dry_run(out: Console, batch: Batch, folder: Path) -> None:
    summary, states = batch.summary, {"pending": "would run", "solved": "done", "failed": "would fail"}
    inputs = {each.name: each for each in batch.inputs}
    models = ["Model from"] if any(each.config for each in batch.inputs) else []
    table = new_table("Input", *(_HEADERS[axis] for axis in summary.swept), "Job", *models)
    for entry in summary.jobs:
        source = inputs[entry.input]
        files = "" if source.files == (source.path,) else f" (dump of {counted(len(source.files), 'file')})"
        config = [_plain(str(source.config.relative_to(folder.absolute())))] if source.config else []
        table.add_row(_plain(entry.input) + files, *_cells(entry.setting, summary.swept), states[entry.status], *config)
    out.print(table)
    out.print()
    _print_failures(out, batch, "Would fail")
    for name, reason in batch.skipped.items():
        out.print(_plain(f"Skipped {name}: {reason}"), soft_wrap=True)
    counts = Counter(states[entry.status] for entry in summary.jobs)
    out.print(f"{counted(len(summary.jobs), 'job')}: {', '.join(f'{n:,} {state}' for state, n in counts.items())}.")


def print_batch(out: Console, batch: Batch, output: Path, model: str | None) -> None:
    summary = batch.summary
    results = [entry.result for entry in summary.jobs if entry.result]
    if results:
        _print_jobs(out, summary)
        _print_means(out, summary, results[0].unit)
        _print_legend(out, results, summary.accounting)
    if model and (count := sum(each.config is not None for each in batch.inputs)):
        out.print(f"For {counted(count, 'input')}, a config.json took the place of --model.")
    if batch.skipped:
        out.print(f"Skipped {_some(list(batch.skipped))}. --dry-run says why.", soft_wrap=True)
    _print_failures(out, batch, "Failed")
    counts = {"solved": len(results) - batch.reused, "done before": batch.reused, "failed": len(batch.failed)}
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    out.print(f"{counted(len(summary.jobs), 'job')}: {tally}.")
    out.print(f"Wrote {f'{PLANS}/, ' if results else ''}{CSV_NAME} and {JSON_NAME} in {output}", soft_wrap=True)


def _print_jobs(out: Console, summary: Summary) -> None:
    table = new_table("Input", *(_HEADERS[axis] for axis in summary.swept), "Plan", "Best\nbaseline", "Gain")
    for name, entries in groupby(summary.jobs, key=lambda entry: entry.input):
        # One row of several lines for each input, so that a long name runs on beside its settings.
        lines = [[*_cells(entry.setting, summary.swept), *_figures(entry.result)] for entry in entries]
        table.add_row(_plain(name), *map("\n".join, zip(*lines, strict=True)))
    for column in table.columns[1:]:
        column.no_wrap = True
    out.print(table)
    out.print()


def _figures(result: Result | None) -> list[str]:
    if result is None:
        return ["failed", "", ""]
    value = _value(result.value, result.unit) + ("*" if result.basis == "in-sample" else "")
    if (best := result.best_baseline) is None:
        return [value, "none fits", ""]
    return [value, best.name, gain_text(best.gain, best.gain_error)]


def _print_means(out: Console, summary: Summary, unit: str) -> None:
    """A sweep's settings side by side, over the inputs that were solved under all of them."""
    incomplete = {entry.input for entry in summary.jobs if not entry.result}
    values: dict[str | None, dict[Setting, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in summary.jobs:
        if entry.result and entry.input not in incomplete:
            values[entry.result.model][entry.setting].append(entry.result.value)
    counts = {model: len(next(iter(by_setting.values()))) for model, by_setting in values.items()}
    if not summary.swept or max(counts.values(), default=0) < 2:
        return
    table = new_table("Mean over", *(_HEADERS[axis] for axis in summary.swept), "Plan")
    for model, by_setting in values.items():
        name = counted(counts[model], "input") + (f" of {_plain(model)}" if model else "")
        for setting, each in by_setting.items():
            table.add_row(name, *_cells(setting, summary.swept), _value(fmean(each), unit))
            name = ""
    out.print(table)
    out.print()


def _print_legend(out: Console, results: Sequence[Result], accounting: str | None) -> None:
    if results[0].unit == "us":
        out.print("Plan: modelled us per layer." + (f" Accounting: {accounting}." if accounting else ""))
    else:
        out.print("Plan: the busiest rank's tokens over the mean rank's in a batch; 1 is perfect.")
    out.print("Gain: over the best baseline, on the same batches; +- is two standard errors.")
    if any(result.basis == "in-sample" for result in results):
        out.print("* IN-SAMPLE: the input is totals, or too short to hold tokens out.")


def _print_failures(out: Console, batch: Batch, verb: str) -> None:
    """Each message once, with the inputs that got it."""
    inputs: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in batch.failed:
        inputs[entry.message].append(entry)
    for message, entries in inputs.items():
        out.print(f"{verb}: {_some(list(dict.fromkeys(entry.input for entry in entries)))}", soft_wrap=True)
        out.print(Padding.indent(_plain(message or ""), 2))


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return _plain(", ".join(names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _title(entry: Entry, axes: Sequence[str]) -> str:
    flags = (f" --{axis.replace('_', '-')} {spelled(getattr(entry.setting, axis))}" for axis in axes)
    return _plain(entry.input) + "".join(flags)


def _cells(setting: Setting, axes: Sequence[str]) -> list[str]:
    return [spelled(getattr(setting, axis)) for axis in axes]


def _value(value: float, unit: str) -> str:
    return f"{value:.3f}" if unit == "balance" or value < 1 else f"{value:,.{2 if value < 10 else 1}f}"


def _plain(text: str) -> str:
    """A file's name may hold line breaks or a terminal's control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
