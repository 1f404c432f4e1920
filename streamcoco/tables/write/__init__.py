"""Blocks of labelled rows, written as CSV, TSV, JSON Lines or Parquet."""
