"""The table that `--context` adds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from placer.core.wording import counted

from .output import new_table

if TYPE_CHECKING:
    from placer.jobs.end_to_end import EndToEnd


def print_end_to_end(out: Console, result: EndToEnd) -> None:
    rest = result.rest
    out.print(f"\nEnd to end, for {counted(result.batch, 'sequence')} of {counted(result.context, 'token')}:\n")
    table = new_table("Modelled ms per step", "Routed experts", "Between tokens", "Tokens/s", "Over plan")
    for row in result.rows:
        is_plan = row is result.rows[0]
        table.add_row(
            row.label,
            _milliseconds(row.moe_us),
            _milliseconds(row.between_tokens_us),
            f"{row.tokens_per_second:,.0f}",
            "" if is_plan else f"{row.over_plan:.2f}x",
            style="bold" if is_plan else None,
        )
    out.print(table)
    parts = {
        "attention": rest.attention_us,
        "KV cache": rest.kv_us,
        "shared experts and routers": rest.shared_experts_us,
        "dense layers": rest.dense_layers_us,
        "output": rest.output_us,
    }
    listed = ", ".join(f"{name} {_milliseconds(time_us)}" for name, time_us in parts.items() if time_us)
    out.print(f"\nThe other {_milliseconds(rest.total_us)} ms are the same in every row: {listed}.")
    out.print(f"The KV cache takes {result.kv_gb:.3g} GB on each node, beside the weights.")


def _milliseconds(microseconds: float) -> str:
    return f"{microseconds / 1e3:,.3f}"
