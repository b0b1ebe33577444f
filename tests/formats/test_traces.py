import codecs
import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from placer.core.errors import InputError
from placer.core.trace import Trace
from placer.formats import limits
from placer.formats.models import read_model
from placer.formats.traces import write_trace
from placer.formats.workloads import read_trace

# Two tokens in layers 2 and 10, which sort the other way round as text.
IDS = [[[5, 1], [0, 12]], [[3, 6], [107, 2]]]
ROWS = [(0, 2, 5, 1), (0, 10, 0, 12), (1, 2, 3, 6), (1, 10, 107, 2)]
PLAIN = {"2": [[5, 1], [3, 6]], "10": [[0, 12], [107, 2]]}
HEADER = "token,layer,expert_0,expert_1\n"


def lines(template, rows=ROWS):
    return "".join(template.format(*row) + "\n" for row in rows)


def saved(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


CSV = HEADER + lines("{},{},{},{}")
RECORD = '{{"token": {}, "layer": {}, "experts": [{}, {}]}}'
JSONL = lines(RECORD)
NPZ = saved(np.savez_compressed, topk_ids=IDS, layer_ids=[2, 10])
NPY = saved(np.save, IDS)

TEXTS = {
    "json": json.dumps(PLAIN),
    "json, indented, keys out of order": json.dumps(PLAIN, indent=2, sort_keys=True),
    "json, floats": '{"2": [[5.0, 1], [3, 6]], "10": [[0, 1.2e1], [107, 2]]}',
    "json, an empty dense layer": json.dumps({"0": []} | PLAIN),
    "jsonl": JSONL,
    "jsonl, metadata and blanks": '# run 3\n{"model": "m"}\n\n' + JSONL.replace("\n", "\n\n") + "# end\n",
    "jsonl, mixed types": JSONL.replace("107", "107.0").replace('"layer": 10', '"layer": "10"'),
    "jsonl, other names": lines('{{"Pos": {}, "Layer_ID": {}, "top1": {}, "top2": {}, "x": {{"y": 1}}}}'),
    "csv": CSV,
    "csv, reversed": HEADER + lines("{},{},{},{}", ROWS[::-1]),
    "csv, titles": "sep=,\nExperts, by token, layer\n\n" + CSV,
    "csv, blanks and comments": CSV.replace("\n1,2,", "\n,,,\n  \n , , ,\n# second token\n1,2,") + "\n",
    "csv, spaced": " Token Index , LAYER , Expert 1 , Expert 2\n" + lines(" {} , {} , {} , {} "),
    "csv, columns out of order": "e1,layer,e0,token\n" + lines("{3},{1},{2},{0}"),
    "csv, decimal commas": HEADER.replace(",", ";") + lines("{},0;{},0;{},0;{},00"),
    "csv, from numpy": "# " + HEADER + lines("{:e},{:e},{:e},{:e}"),
    "csv, from pandas": ",token,layer,topk_ids\n" + lines('7,{},{},"[{}, {}]"'),
    "csv, token text": "token,token_id,position,layer,experts\n" + lines("##ing,99,{},{},{} {}"),
    "csv, a line break in a cell": "text," + HEADER + lines('"a\nb",{},{},{},{}'),
    "csv, sparse token numbers": HEADER + lines("{}000000000,{},{},{}"),
    "tsv": "token\tlayer\texperts\n" + lines("{}\t{}\t{},{}"),
}
SAVINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "windows": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read content from a file whose name gives no hint of the format."""
    path = tmp_path_factory.mktemp("traces") / "input"

    def read_content(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path)

    return read_content


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", TEXTS)
def test_text_gives_the_same_trace_however_it_was_saved(read, form, saving):
    trace = read(SAVINGS[saving](TEXTS[form].encode()))
    assert (trace.topk_ids.tolist(), trace.layer_ids, trace.sequence_ids) == (IDS, (2, 10), None)
    assert trace.topk_ids.dtype == np.uint8


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "layers"),
    [(NPZ, (2, 10)), (NPY, None), (saved(np.savez, topk_ids=np.asfortranarray(IDS, ">f4")), None)],
    ids=["npz", "npy", "floats"],
)
def test_arrays_name_layers_only_where_the_file_does(read, content, layers, pack):
    trace = read(pack(content))
    assert (trace.topk_ids.tolist(), trace.layer_ids) == (IDS, layers)


@pytest.mark.parametrize(("first", "expected"), [({"2": [[1, 5], [3, 4]]}, [[1, 5], [3, 4]]), ({}, [[-1, -1]] * 2)])
def test_predictions_are_kept_and_the_first_layer_may_have_none(read, first, expected):
    trace = read(json.dumps({"selected_experts": PLAIN, "predict_experts": {"10": [[0, 9], [8, 2]]} | first}))
    assert trace.topk_ids.tolist() == IDS
    assert trace.predicted_ids.transpose(1, 0, 2).tolist() == [expected, [[0, 9], [8, 2]]]


@pytest.mark.parametrize(
    ("rows", "experts", "sequences"),
    [
        ("7,0,0,3\n4,1,0,2\n4,0,0,1", [1, 2, 3], [4, 4, 7]),  # Token numbers start again.
        ("7,0,0,1\n4,2,0,3\n4,1,0,2", [1, 2, 3], [7, 4, 4]),  # Token numbers run through the file.
        ("r10,0,0,3\nr9,0,0,1\nr9,1,0,2", [1, 2, 3], [0, 0, 1]),
    ],
)
def test_sequences_order_tokens_only_where_token_numbers_repeat(read, rows, experts, sequences):
    trace = read("request_id,token,layer,expert\n" + rows)
    assert (trace.topk_ids.ravel().tolist(), trace.sequence_ids.tolist()) == (experts, sequences)


FAULTS = [
    ("just some words", "not a trace or loads in a known format"),
    (CSV.encode("utf-16"), "UTF-8"),
    ("{}", "no tokens"),
    ('{"hidden_size": 4}', "'hidden_size' is not a layer number"),
    (json.dumps(PLAIN)[:-5], "ends too soon"),
    ('{"0": [[1, 2]],\n"1": [[1 2]]}', "line 2"),
    ('{"0": [[1, 2], [3], [4, 5, 6]]}', "layer 0: token 1 has 1 experts, but token 0 has 2"),
    ('{"0": [[1], []]}', "token 1 has 0 experts"),
    ('{"0": [[1, 2]], "1": [[1, 2], [3, 4]]}', "layer 1 has 2 tokens"),
    ('{"0": [[1, 2]], "0": [[3, 4]]}', "listed twice"),
    ('{"1": [[1, 2]], "01": [[3, 4]]}', "listed twice"),
    ('{"0": [[1, -2]]}', "layer 0: [0][1]: expected `int` >= 0"),
    ('{"0": [[1, 2.5]]}', "got `float`"),
    ('{"0": [[1, 65537]]}', "<= 8191"),
    ('{"0": ' + "[" * 100_000, "nested"),
    (json.dumps({"selected_experts": PLAIN, "predict_experts": {"2": [[1, 2]]}}), "same layers, tokens"),
    (HEADER, "no rows"),
    ("token,experts\n0,1", "no column named layer"),
    ("token,layer,Layer,expert\n0,1,2,3", "two columns named Layer"),
    ("token,layer,e0,e2\n0,1,2,3", "without gaps"),
    (CSV + "\n1,2,4,4\n", "lines 4 and 7 are both token 1 in layer 2"),
    (CSV.replace("1,10,", "1,2,"), "lines 4 and 5 are both token 1 in layer 2"),
    (CSV.replace("0,10,0,12\n", ""), "token 0 (line 2) has no row for layer 10"),
    (CSV.replace("1,10,107,2\n", ""), "token 1 (line 4) has no row for layer 10"),
    (CSV[:-3], "line 5 has 3 cells, but the header on line 1 has 4"),
    (CSV + CSV, "line 6: expert_0 is 'expert_0'"),
    ("title\n" + CSV.replace("\n1,10,107", "\n,,,\n1,10,1.5"), "line 7: expert_0 is 1.5"),
    (CSV.replace("107", "-1"), "line 5: expert_0 is -1"),
    (CSV.replace("107", "65537"), "from 0 to 8191"),
    (CSV.replace("107", ""), "line 5: expert_0 is missing"),
    (CSV.replace("107", '"1,000"'), "'1,000'"),
    (JSONL[:-4], "line 4"),
    (JSONL.replace("[5, 1]", "[5, 1"), "line 1"),
    (JSONL.replace("[3, 6]", "[3]"), "line 3: experts lists 1 experts"),
    (JSONL.replace("107", "null"), "line 4: one of experts is missing"),
    ('{"a": 1}\n{"a": 2}\n', "no column named token, but a"),
    (NPZ[:-30], "cut short"),
    (NPY[:-3], "cut short"),
    (NPY + NPY, "more data follows"),
    (saved(np.savez, IDS), "no array named topk_ids, but arr_0"),
    (saved(np.savez, topk_ids=np.array([{}])), "topk_ids: it holds pickled objects"),
    (saved(np.savez, topk_ids=IDS, layer_ids=[1]), "each of its 2 layers"),
    (saved(np.savez, topk_ids=IDS, model="{}"), "model: object missing required field"),
    (saved(np.save, [[1, 2]]), "it holds loads"),
    (saved(np.save, [[[1, 0.25]]]), "the value at [0, 0, 1] is 0.25"),
]


@pytest.mark.parametrize(("content", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_fault_is_reported_with_its_file_and_place(read, content, cause):
    with pytest.raises(InputError) as error:
        read(content)
    assert cause in str(error.value)
    assert str(error.value).count("input: ") == 1


def test_an_archive_that_expands_too_much_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 10)
    with pytest.raises(InputError, match="expands"):
        read(saved(np.savez_compressed, topk_ids=np.zeros((1 << 20, 1, 1), np.uint8)))


def test_every_field_survives_writing(tmp_path):
    model, path = read_model("mixtral-8x7b"), str(tmp_path / "trace")
    predicted = np.array([[[-1, -1], [0, 200]], [[-1, -1], [7, 2]]])
    write_trace(Trace(np.array(IDS), (2, 10), np.array([4, 9]), np.full((2, 2, 8), 0.125), predicted, model), path)
    trace = read_trace(path)
    assert (trace.topk_ids.tolist(), trace.layer_ids, trace.model, trace.name) == (IDS, (2, 10), model, path)
    assert trace.sequence_ids.tolist() == [4, 9]
    assert trace.predicted_ids.tolist() == predicted.tolist()
    assert trace.scores.dtype == np.float16 and (trace.scores == 0.125).all()


def test_written_bytes_depend_on_neither_memory_layout_nor_the_clock(tmp_path):
    write_trace(Trace(np.array(IDS)), tmp_path / "a")
    write_trace(Trace(np.asfortranarray(IDS, np.int32), name="other"), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert [entry.date_time[0] for entry in archive.infolist()] == [1980]


def test_an_archive_is_read_without_a_second_copy(tmp_path):
    ids = np.ones((20_000, 58, 8), np.uint8)
    write_trace(Trace(ids), tmp_path / "trace.npz")
    tracemalloc.start()
    read_trace(tmp_path / "trace.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * ids.nbytes


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    arrays(int, array_shapes(min_dims=3, max_dims=3), elements=st.integers(0, 120) | st.integers(0, 8191)),
    st.randoms(use_true_random=False),
)
def test_any_ids_read_back_from_text_in_any_order(read, ids, random):
    rows = [(token, layer, ids[token, layer].tolist()) for token, layer in np.ndindex(ids.shape[:2])]
    random.shuffle(rows)
    for text in (
        json.dumps({layer: ids[:, layer].tolist() for layer in range(ids.shape[1])}),
        "token;layer;experts\n" + lines("{};{};{}", rows),
        lines('{{"token": {}, "layer": {}, "experts": {}}}', rows),
    ):
        assert read(text).topk_ids.tolist() == ids.tolist()


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from([NPZ, NPY, gzip.compress(NPY, mtime=0), *(text.encode() for text in TEXTS.values())]),
    st.floats(0, 1),
    st.integers(0, 8),
    st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b"[", b"]", b",", b"-", b"null", b"9" * 30]),
)
def test_damage_raises_nothing_but_an_input_error(read, content, where, removed, inserted):
    start = int(where * len(content))
    try:
        read(content[:start] + inserted + content[start + removed :])
    except InputError as error:
        assert "input: " in str(error)


@pytest.mark.parametrize(("score", "shown"), [(np.nan, "nan"), (np.inf, "inf"), (1e5, "inf")])
def test_scores_that_cannot_be_ranked_are_not_written(tmp_path, score, shown):
    """float16 ends at 65,504. Minus infinity masks an expert, and is kept."""
    scores = np.array([[[0.5, -np.inf]], [[0.5, score]]])
    with pytest.raises(InputError, match=f"token 1 has the score {shown} for expert 1 in layer 4"):
        write_trace(Trace(np.zeros((2, 1, 1), int), (4,), scores=scores), tmp_path / "new.npz")
    assert not any(tmp_path.iterdir())


def test_json_lines_that_were_cut_short_name_their_last_line(tmp_path):
    record = '{"token": %d, "layer": 0, "experts": [0, 1]}\n'
    (tmp_path / "cut").write_text(record % 0 + record % 1 + (record % 2)[:20])
    with pytest.raises(InputError, match="line 3: "):
        read_trace(tmp_path / "cut")
