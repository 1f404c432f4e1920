"""One stream, on column numbers: the method, its records, and its saved form."""
