from placer_cli.output import console, new_table


def test_a_wide_table_breaks_its_headings_and_keeps_its_rows_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    table = new_table("Modelled us per layer", "Total", "Over plan")
    table.add_row("EP, contiguous", "30,003 +-1,440", "1.04x")
    console().print(table)
    assert capsys.readouterr().out.splitlines() == [
        "Modelled us                      Over",
        "per layer                Total   plan",
        "─" * 37,
        "EP, contiguous  30,003 +-1,440  1.04x",
    ]
