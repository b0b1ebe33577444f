"""A check as JUnit XML: one test case for the plan's validity, one for its regression, and one for each layer."""

from xml.etree import ElementTree

from . import wording
from .results import Check


def to_junit(check: Check, plan_name: str = "plan", strict: bool = False) -> str:
    """An undecided check is skipped, or if `strict` failed. A layer fails only where the whole check does."""
    name = _text(plan_name)
    suite = ElementTree.Element("testsuite", name=f"placer check {name}")

    def add(case: str, outcome: str | None, message: str) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=name, name=case, time="0")
        if outcome:
            ElementTree.SubElement(element, outcome, message=_text(message)).text = _text(message)
        elif message:
            ElementTree.SubElement(element, "system-out").text = _text(message)

    add("valid", "failure" if check.problems else None, " ".join(check.problems))
    outcomes = {"passed": None, "failed": "failure", "undecided": "failure" if strict else "skipped"}
    message = " ".join([check.summary, *wording.layer_lines(check)])
    add("regression", "skipped" if check.problems else outcomes[check.verdict], message)
    for layer in check.layers:
        cells = list(zip(wording.LAYER_COLUMNS, wording.layer_cells(layer, None), strict=True))[1:]
        failed = layer.regressed and check.verdict == "failed"
        add(
            f"layer {layer.layer}",
            "failure" if failed else None,
            " ".join(f"{key}: {cell}." for key, cell in cells if cell),
        )
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {key: str(len(suite.findall(path))) for key, path in counts.items()}
    suite.attrib.update(totals)
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _text(text: str) -> str:
    """XML has no way to hold control characters, which a file's name may have."""
    return "".join(each if each.isprintable() else "?" for each in text)
