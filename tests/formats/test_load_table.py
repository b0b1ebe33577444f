import numpy as np
import pytest

from placer import InputError, read_workload

COUNTS = [[1200, 7, 0, 31], [5, 900, 44, 289], [310, 310, 309, 309]]


def rows(template, labels=(3, 4, 10)):
    return "".join(template.format(label, *row) + "\n" for label, row in zip(labels, COUNTS, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(text, model=None):
        (tmp_path / "table").write_bytes(text.encode())
        return read_workload(tmp_path / "table", model)

    return read


NAMED = {
    "plain": "layer,0,1,2,3\n" + rows("{},{},{},{},{}"),
    "pandas": ",0,1,2,3\n" + rows("{},{}.0,{}.0,{}.0,{}.0"),
    "from one": "Layer;E1;E2;E3;E4\n" + rows("{};{};{};{};{}"),
    "shuffled columns": "layer_id\texpert_3\texpert_0\texpert_1\texpert_2\n" + rows("{0}\t{4}\t{1}\t{2}\t{3}"),
    "spreadsheet": "\ufeffLoads of run 7,,,,,\r\n,,,,,\r\nLayer,Expert 0,Expert 1,Expert 2,Expert 3,Total\r\n"
    + rows('{},"{:,}",{},{},{},"1,238"\r')
    + ",,,,,\r\nTotal,1515,1217,353,629,3714\r\n",
    "other columns": "note,e0,e1,e2,e3,layer,remark\n" + rows("x,{1},{2},{3},{4},{0},"),
    "floats throughout": "layer,0.0,1.0,2.0,3.0\n" + rows("{:.2e},{},{},{},{}"),
    "two numberings": "moe_layer,layer,0,1,2,3\n" + rows("{0}0,{0},{1},{2},{3},{4}"),
    "labels only": rows("layer_{},{},{},{},{}"),
    "rows out of order": "layer,0,1,2,3\n" + "".join(reversed(rows("{},{},{},{},{}").splitlines(keepends=True))),
}
UNNAMED = {
    "bare": rows("{1},{2},{3},{4}"),
    "numpy": "# tokens per expert\n" + rows("{1:.18e} {2:.18e} {3:.18e} {4:.18e}"),
    "header": "0,1,2,3\n" + rows("{1},{2},{3},{4}"),
    "header of floats": "0.0,1.0,2.0,3.0\n" + rows("{1},{2},{3},{4}"),
    "unlabelled totals": rows("{1},{2},{3},{4},1238") + "1515,1217,353,629,3714\n",
    "json": str(COUNTS),
}


@pytest.mark.parametrize("form", NAMED | UNNAMED)
def test_tables_as_people_save_them(read, form):
    loads = read((NAMED | UNNAMED)[form])
    assert (loads.counts.tolist(), loads.layer_ids) == ([COUNTS], (3, 4, 10) if form in NAMED else None)


def test_an_npy_with_two_axes_is_loads(tmp_path):
    np.save(tmp_path / "loads.npy", np.array(COUNTS, float))
    assert read_workload(tmp_path / "loads.npy").counts.tolist() == [COUNTS]


def test_the_model_tells_layer_numbers_from_counts(read, make_model):
    text = rows("{},{},{},{},{}", labels=(1, 2, 3))
    loads = read(text, make_model(num_layers=4))
    assert (loads.counts.tolist(), loads.layers) == ([COUNTS], (1, 2, 3))
    with pytest.raises(InputError, match="could be layer numbers or counts"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer,0,1,2\n1,5,6,7\n2,5,n/a,7\n", "line 3: column 3 is 'n/a'"),
        ("layer,0,1,2\n1,5,6,7\n2,5,,7\n", "line 3: column 3 is ''"),
        ("layer,0,1,2\n1,5,6,7\n2,5,6\n", "line 3: column 4 is ''"),
        ("layer,0,1,2\n1,5,6,7\n2,5,6,1,200\n", "line 3 has 5 cells, but line 1 has 4"),
        ("#DIV/0!,6,7\n5,6,7\n", "line 1: column 1 is '#DIV/0!'"),
        ("token,e0,e1\n0,5,6\n1,5,7\n", "no column named layer"),
        ("layer;0;1;2\n1;5;1.234;7\n", "line 2: column 3 is '1.234'"),
        ("layer,0,1,2\n1,5,-6,7\n", "line 2: column 3 is '-6'"),
        ("layer,0,1,2\n1,5,6,7\n2,5,6,7\n1,5,6,7\n", "layer 1 has two rows"),
        ("0,0,5,1\n0,1,0,2\n1,0,3,6\n1,1,7,2\n", "trace without a header"),
        ("1,2,3,4\n5,6,7,9\n", "line 1 could be experts' numbers or counts"),
        ("0,1,2,3\n5,6,7,9\n0,1,2,3\n5,6,7,9\n", "line 3 repeats the header"),
        ("layer,,1,2\n1,5,6,7\n", "column 2 has no name"),
        ("5,6\n5,6,7,9\n5,6,7,9\n", "line 2 has 4 cells, but line 1 has 2"),
        ("5 6 7 8\n, 0 30 4\n", "line 2"),
        ("1,50,60\n5,50,60\n3,50,60\n", "could be layer numbers or counts"),
        ("[[1, 2], [3]]", "rows differ in length"),
    ],
)
def test_bad_tables(read, text, message):
    with pytest.raises(InputError, match=f"table: .*{message}"):
        read(text)
