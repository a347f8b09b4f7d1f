"""The logic of `export`, `report` and `forecast`. Only this package imports DuckDB, of the extra `accounts`."""
