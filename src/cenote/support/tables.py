"""Text in aligned columns."""

from collections.abc import Collection, Sequence


def format_table(rows: Sequence[Sequence[str]], numeric: Collection[str] = ()) -> str:
    """The first row is the header, and `numeric` names the columns that are set to the right."""
    columns = []
    for column in zip(*rows, strict=True):
        # A layer's name comes from a file, and must not send commands to the terminal.
        cells = [cell if cell.isprintable() else repr(cell)[1:-1] for cell in column]
        align, width = str.rjust if cells[0] in numeric else str.ljust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
