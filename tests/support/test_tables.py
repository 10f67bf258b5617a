from cenote.support.tables import format_table


def test_numbers_go_right_and_text_stays_text():
    rows = [["layer", "ms", "op"], ["a\x1b[2J\n", "1.0", "é"], ["b", "12.5", ""]]
    assert format_table(rows, {"ms"}).splitlines() == [
        "layer         ms  op",
        r"a\x1b[2J\n   1.0  é",
        "b           12.5",
    ]
