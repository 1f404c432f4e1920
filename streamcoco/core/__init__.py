"""The method on plain arrays: windows, neighbours, fusion, multipliers and cuts. No I/O."""
