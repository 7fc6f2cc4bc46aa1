"""`lfsr weights`: list the bundled weights."""

from lfsr_plugin.weights import CATALOG


def print_catalog() -> None:
    """Print a table with one row for each entry of `CATALOG`."""
    rows = [("Name", "Network", "Scale", "Recipe", "For")]
    for entry in CATALOG.values():
        scale = f"x{entry.scale}" if entry.scale else "any"
        rows.append((entry.name, entry.network, scale, entry.recipe or "-", entry.purpose))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
