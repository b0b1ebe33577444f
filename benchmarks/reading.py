"""Time reading against the parsing library alone, on generated traces and dumps. The target for traces is 2x or less.

python benchmarks/reading.py [--tokens 20000] [--large]
"""

import argparse
import base64
import io
import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import safetensors.numpy

from placer.core.arrays import Ints
from placer.core.trace import Trace
from placer.formats.traces import write_trace
from placer.formats.workloads import read_trace, read_workload

Parser = Callable[[Path], object]


def generate(tokens: int, layers: int, experts: int, top_k: int) -> Ints:
    """Distinct random choices, [tokens, layers, top_k]: one from each of `top_k` groups of experts."""
    group = experts // top_k
    ids = np.random.default_rng(0).integers(group, size=(tokens, layers, top_k), dtype=np.uint8)
    ids += np.arange(0, experts, group, dtype=np.uint8)
    return ids


def load_npz(path: Path) -> object:
    with np.load(path) as archive:
        return archive["topk_ids"]


def response(ids: Ints) -> str:
    """As vLLM writes it, with three dense layers."""
    np.save(file := io.BytesIO(), np.pad(ids, [(0, 0), (3, 0), (0, 0)]))
    return json.dumps({"choices": [{"routed_experts": base64.b64encode(file.getvalue()).decode()}]}) + "\n"


def load_responses(path: Path) -> object:
    fields = (json.loads(line)["choices"][0]["routed_experts"] for line in path.read_bytes().splitlines())
    return [np.load(io.BytesIO(base64.b64decode(field))) for field in fields]


def write_dumps(counts: Ints, folder: Path) -> dict[str, Parser]:
    """Like `write_formats`, for `counts` [steps, layers, experts]."""
    (folder / "counts.json").write_text(json.dumps({"logical_count": counts.tolist()}))
    (folder / "statistics").mkdir()
    (folder / "statistics/meta_info.json").write_text(json.dumps({"num_experts": counts.shape[2]}))
    tensors = {f"{step}_{layer}": counts[step, layer] for step, layer in np.ndindex(counts.shape[:2])}
    safetensors.numpy.save_file(tensors, folder / "statistics/rank0.safetensors")
    return {
        "counts.json": lambda path: np.array(msgspec.json.decode(path.read_bytes())["logical_count"]),
        "statistics": lambda path: safetensors.numpy.load_file(path / "rank0.safetensors"),
    }


def write_formats(ids: Ints, folder: Path) -> dict[str, Parser]:
    """Write the trace in every format, and return each file's name with its bare parser."""
    tokens, layers, top_k = ids.shape
    write_trace(Trace(ids), folder / "trace.npz")
    np.save(folder / "trace.npy", ids)
    (folder / "trace.json").write_text(json.dumps({layer: ids[:, layer].tolist() for layer in range(layers)}))
    token, layer = np.divmod(np.arange(tokens * layers), layers)
    experts = ids.reshape(-1, top_k)
    table = pa.table({"token": token, "layer": layer} | {f"expert_{k}": experts[:, k] for k in range(top_k)})
    pyarrow.csv.write_csv(table, folder / "trace.csv")
    pyarrow.csv.write_csv(table.take(np.random.default_rng(0).permutation(len(table))), folder / "shuffled.csv")
    records = zip(token.tolist(), layer.tolist(), experts.tolist(), strict=True)
    (folder / "trace.jsonl").write_bytes(
        msgspec.json.Encoder().encode_lines({"token": t, "layer": n, "experts": e} for t, n, e in records)
    )
    (folder / "responses.jsonl").write_text("".join(map(response, np.array_split(ids, -(-tokens // 500)))))
    return {
        "trace.npz": load_npz,
        "trace.npy": np.load,
        "trace.json": lambda path: msgspec.json.decode(path.read_bytes()),
        "trace.jsonl": pyarrow.json.read_json,
        "trace.csv": pyarrow.csv.read_csv,
        "shuffled.csv": pyarrow.csv.read_csv,
        "responses.jsonl": load_responses,
    }


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(label: str, path: Path, parser: Parser, content: Ints, repeats: int) -> None:
    read = read_workload(path)
    if not np.array_equal(read.topk_ids if isinstance(read, Trace) else read.counts, content):
        raise SystemExit(f"{path.name} was misread")
    library = best_seconds(partial(parser, path), repeats)
    ours = best_seconds(partial(read_workload, path), repeats)
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    figures = (size / 1e6, library * 1e3, ours * 1e3, ours / library)
    print("|", " | ".join([label, path.name, *(f"{figure:.2f}" for figure in figures)]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large", action="store_true", help="add a million-token .npz, with its peak memory")
    args = parser.parse_args()
    print("| Tokens x layers x top-k | File | MB | Library, ms | placer, ms | Ratio |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for layers, experts, top_k in ((32, 8, 2), (58, 256, 8)):
            ids = generate(args.tokens, layers, experts, top_k)
            for file, bare in write_formats(ids, folder).items():
                compare(f"{args.tokens} x {layers} x {top_k}", folder / file, bare, ids, args.repeats)
        counts = np.random.default_rng(0).poisson(64, (200, 58, 256))
        for file, bare in write_dumps(counts, folder).items():
            compare("200 steps x 58 x 256 experts", folder / file, bare, counts, args.repeats)
        if args.large:
            ids, path = generate(1_000_000, 58, 256, 8), folder / "large.npz"
            write_trace(Trace(ids), path)
            compare("1000000 x 58 x 8", path, load_npz, ids, 1)
            tracemalloc.start()
            read_trace(path)
            print(f"\nPeak memory: {tracemalloc.get_traced_memory()[1] / ids.nbytes:.3f} times the array")


if __name__ == "__main__":
    main()
